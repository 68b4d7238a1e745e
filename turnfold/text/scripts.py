"""Writing systems, as ranges for a character class. Stored index terms depend on them."""

HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
HANGUL = "\uac00-\ud7a3"
_KANA = "\u3005\u3041-\u30fa\u30fc-\u30ff"
_THAI_LAO_MYANMAR_KHMER = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17d3"

CHINESE_JAPANESE = HAN + _KANA
# Spaces do not mark the words in these. Korean has spaces, but joins particles to the word before.
UNSPACED = CHINESE_JAPANESE + HANGUL + _THAI_LAO_MYANMAR_KHMER
# `\w` leaves out the vowel signs of these scripts, which would cut every word apart.
INDIC = "\u0900-\u0963\u0966-\u0dff"
# Accents, and the optional vowel marks of Hebrew and Arabic.
MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f"
