"""Our routing rules, as an operator finds them."""

_MARK = "suppress_ifgroup 107"
DELETE_OUR_RULES = f"for family in -4 -6; do while ip $family rule delete {_MARK} 2>/dev/null; do :; done; done"
