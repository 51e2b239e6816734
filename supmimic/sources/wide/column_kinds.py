"""Tells from a column's name that it holds an id, a label or an outcome, and so is no feature."""

import re
from collections.abc import Set

from supmimic.tables import name_key, name_words

# In order of preference. The second of each list is eICU's.
STAY_IDS = ["stay_id", "patientunitstayid", "icustay_id", "encounter_id", "case_id", "id"]
PATIENT_IDS = ["subject_id", "uniquepid", "patient_id", "patient", "mrn", "person_id"]

# Tried on the name without its spacing, since hadmid and HADM_ID are one name.
ID_KEY = re.compile(
    r"(stay|patient|pat|subject|subj|hadm|encounter|visit|admission|case|row|record|person|unit"
    r"|hospital|ward|site|study|participant|sample|episode|account|provider|caregiver|unique)"
    r"(id|identifier|key)s?$"
    r"|^(stay|patient|subject|encounter|case|row|record|study|participant|account|medicalrecord)"
    r"(no|nr|nbr|num|number|code|name)$"
    r"|^(index|idx|row|pid|uid|uuid|csn|ssn|(first|last|full|sur)?name|unnamed\d+|indexlevel\d+)$"
)
ID_WORD = re.compile(r"^id | ids?$|\bmrn\b")
LABEL_KEY = re.compile(
    r"diagnos[ie]s|dx\d*$|^icd(9|10|code|version|title)|^drg|groundtruth|longtitle"
    r"|^(y|ytrue|target|class|truth|gold|answer|diseased|diseases?\d*|conditions?\d*)$"
)
LABEL_WORD = re.compile(r"\b(dx|labels?|diag)\d*\b")
OUTCOME_KEY = re.compile(
    r"discharg|^disch|death|mortal|surviv|deceased|expireflag|expired$|outcome|readmi|disposition"
    r"|lengthofstay|^(actual|predicted)?(icu|hosp|hospital|unit)?los(days?|hours?|icu)?$|outtime"
)
OUTCOME_WORD = re.compile(
    r"\b(died|dod|los|mort\d*|expired in|alive|dead(?! ?space)|vital status)\b"
)
# How long a stay or a treatment lasted, and what belongs to a later day.
DURATION_KEY = re.compile(
    r"(icu|hosp|hospital|unit|stay|ward|inpatient|admission|bed)"
    r"(stay)?(days?|nights|hours|hrs|minutes|duration|dur|length|len)$|stayd$"
    r"|(hours|hrs|minutes|time|duration|length)(in|of)(the)?(icu|hosp|unit|stay|ward|admission)"
    r"|^(icu|hosp|hospital|total)(stay|time)$|(vent|free|total)(days|hours)"
    r"|followup|(stay|icu|hosp|unit)end|enddate|endtime"
)
DURATION_WORD = re.compile(
    r"\b(days|nights|([2-9]|\d{2,}) ?days?|\d\dd|day ?([2-9]|\d\d)|time to|costs?|charges)\b"
)
EARLIER_WORD = re.compile(
    r"\b(before|pre|prior|previous|since|past|ago|age|per|to (icu|unit)|symptoms?|gestational)\b"
)
AROUND_A_DISEASE = re.compile(r"^(has|is|with) | (flag|present|status|yn|bin|binary|ind)$")


def is_id(name: str) -> bool:
    known = name_key(name) in map(name_key, STAY_IDS + PATIENT_IDS)
    return known or _matches(name, ID_KEY, ID_WORD)


def is_label(name: str, diseases: Set[str]) -> bool:
    """`diseases` holds the `name_key` of each one's code and title."""
    bare = name_key(AROUND_A_DISEASE.sub("", name_words(name)))
    return not diseases.isdisjoint([name_key(name), bare]) or _matches(name, LABEL_KEY, LABEL_WORD)


def is_outcome(name: str) -> bool:
    is_earlier = EARLIER_WORD.search(name_words(name))
    is_later = _matches(name, DURATION_KEY, DURATION_WORD) and not is_earlier
    return is_later or _matches(name, OUTCOME_KEY, OUTCOME_WORD)


def _matches(name: str, key: re.Pattern[str], word: re.Pattern[str]) -> bool:
    return bool(key.search(name_key(name)) or word.search(name_words(name)))
