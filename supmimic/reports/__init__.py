"""Shows scores and studies: in the terminal, as a report to publish, and patient by patient."""

from supmimic.reports.comparison import compare
from supmimic.reports.pages import publish_study, publishing_study
from supmimic.reports.report_folder import Report, report
from supmimic.reports.terminal import print_scores, print_study
