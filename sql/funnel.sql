-- What each of a source's cohort_rules dropped. A candidate counts under the first that it fails.

CREATE VIEW cohort_funnel AS
SELECT
    step,
    (SELECT count(*) FROM candidates WHERE failed_rule = rule) AS dropped,
    (SELECT count(*) FROM candidates WHERE failed_rule IS NULL OR failed_rule > rule) AS remaining
FROM cohort_rules
ORDER BY rule;
