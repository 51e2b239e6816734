-- The readings in time, as readings.parquet and the formulas get them.

-- A row for the start of each lasting reading, and for each whole hour before its end.
CREATE VIEW by_the_hour AS
SELECT *, greatest(hour, starts) AS began, least(hour + minutes(60), ends) AS ended
FROM (
    SELECT *, unnest(range(
        minutes(60 * floor(starts / minutes(60))), greatest(ends, starts + 1), minutes(60)
    )) AS hour
    FROM lasting_readings
);

CREATE VIEW timed_readings AS
FROM (
    FROM readings
    UNION ALL FROM sampled_readings
    UNION ALL SELECT DISTINCT stay_id, concept, began, value FROM by_the_hour WHERE NOT is_volume
    UNION ALL
    SELECT
        stay_id,
        concept,
        began,
        sum((value * if(ends > starts, (ended - began) / (ends - starts), 1))::DECIMAL(18, 6))
            ::DECIMAL(18, 6)
    FROM by_the_hour
    WHERE is_volume
    GROUP BY stay_id, concept, began
)
SEMI JOIN cohort USING (stay_id)
-- A dose that could not be read still tells when the drug ran.
WHERE value IS NOT NULL OR concept IN (SELECT concept FROM concepts WHERE given);

-- One part of readings.parquet. There a concept is its rank.
CREATE MACRO kept_readings(lowest, highest) AS TABLE
SELECT
    stay_id,
    enum_code(concept)::SMALLINT AS concept,
    floor(moment / minutes(1))::INTEGER AS minute,
    value::DOUBLE AS value
FROM timed_readings SEMI JOIN (FROM concepts WHERE is_kept) USING (concept)
WHERE stay_id BETWEEN lowest AND highest
-- By stay, concept, minute and value. Three keys sort faster than four.
ORDER BY 1, enum_code(timed_readings.concept)::INTEGER * 1_000_000 + minute, 4;

-- What the names in a formula stand for.
CREATE MACRO readings_of(name) AS TABLE
SELECT stay_id, moment, value::DOUBLE AS value FROM timed_readings
WHERE concept = name::concept AND value IS NOT NULL;

CREATE MACRO statistics_of(name) AS TABLE
SELECT
    stay_id, earliest AS first, latest AS last, lowest, highest, total,
    total / greatest(kept, 1) AS mean
FROM summaries
WHERE concept = name::concept;

-- The stays for which a missing value may hide one, so that `or_zero` must not make it 0.
CREATE MACRO unknown_for(name) AS TABLE
SELECT stay_id FROM unrecorded WHERE concept = name::concept
UNION SELECT stay_id FROM incomplete WHERE concept = name::concept
UNION SELECT stay_id FROM summaries
WHERE concept = name::concept AND (rejected > 0 OR total IS NULL);
