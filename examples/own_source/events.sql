CREATE VIEW names AS
SELECT item, name::concept AS concept, 0 AS "offset", 1 AS factor
FROM (VALUES ('MAP', 'mbp'), ('Dopamine', 'dopamine')) AS known (item, name);
CREATE VIEW results AS SELECT *, NULL::DOUBLE AS number FROM chart;

INSERT INTO readings
SELECT stay_id, concept, minutes(minute), value FROM interpreted('results', 'names');
INSERT INTO recorded SELECT concept FROM names;
INSERT INTO unrecorded SELECT stay_id, 'dopamine' FROM stays WHERE has_pumps = 0;
