"""Turns a patient and a diagnosis into the messages that a model sees."""

from supmimic.prompts.prompter import Prompter, show
from supmimic.prompts.questions import Question, questions_of
from supmimic.prompts.templates import Mode, Template, load_template, template_of, view_in_words
