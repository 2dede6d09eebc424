"""A guess at which settings hold a credential."""

import re

_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH(?!OR(?!I))|COOKIE|DSN|(^|_)PAT$", re.I)
_VALUE = re.compile(
    r"^(Bearer |Basic |sk-|gh[pousr]_|github_pat_|glpat-|xox.-|AKIA)|://[^/@:]*:[^/@]+@|[?&]\w*(key|token)=", re.I
)
_REFERENCE = re.compile(r"\$\{[^}:]*(:[^-}][^}]*)?\}")  # with no default, which could be the secret
_SETTING = re.compile(r"\d{0,5}|true|false", re.I)  # such as MAX_TOKENS


def looks_like_credential(name: str, value: str) -> bool:
    if _SETTING.fullmatch(value) or _REFERENCE.search(value):
        return False
    return bool(_NAME.search(name) or _VALUE.search(value))
