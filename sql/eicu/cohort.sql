-- Adults, at their first stay, if it is in an ICU and has a coded problem.

-- eICU has no dates. The year and the age order a patient's admissions, as far as anything does.
CREATE TABLE candidates AS
SELECT
    patientunitstayid AS stay_id,
    -- As in MIMIC-IV, all over 89 are 91.
    if(regexp_matches(patient.age, '^> *89$'), 91, TRY_CAST(patient.age AS DOUBLE)) AS years,
    row_number() OVER (
        PARTITION BY coalesce(uniquepid, patienthealthsystemstayid::VARCHAR)
        ORDER BY hospitaldischargeyear, years, patienthealthsystemstayid, unitvisitnumber, stay_id
    ) AS nth,
    CASE
        WHEN nth > 1 THEN 1
        WHEN lower(unitstaytype) = 'stepdown/other' THEN 2
        WHEN years IS NULL OR years < 18 THEN 3
        WHEN patientunitstayid NOT IN (
            SELECT listed.stay_id FROM listed SEMI JOIN entry_codes USING (entry)
        ) THEN 4
    END AS failed_rule
FROM patient;

CREATE TABLE cohort AS
SELECT
    stay_id,
    stay_id AS subject_id,
    patienthealthsystemstayid AS hadm_id,
    NULL::TIMESTAMP AS intime,
    years,
    hospitalid
FROM candidates JOIN patient ON patientunitstayid = stay_id
WHERE failed_rule IS NULL;

CREATE VIEW cohort_rules (rule, step) AS VALUES
    (0, 'unit stays'),
    (1, 'first stay of the patient'),
    (2, 'not a step-down stay'),
    (3, 'adult'),
    (4, 'has a diagnosis code');
