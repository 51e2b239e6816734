CREATE TABLE cohort AS
SELECT stay_id, stay_id AS subject_id, stay_id AS hadm_id, NULL AS intime FROM stays;
CREATE VIEW cohort_funnel AS SELECT 'stays' AS step, 0 AS dropped, count(*) AS remaining FROM stays;
CREATE VIEW labels AS SELECT stay_id, 10 AS icd_version, code AS icd_code FROM stays;
CREATE VIEW titles AS SELECT DISTINCT icd_version, icd_code, icd_code AS title FROM labels;
CREATE VIEW attributes AS
SELECT stay_id, NULL AS sex, NULL AS age, NULL AS race, NULL AS insurance, icd_version, NULL AS died
FROM labels;
