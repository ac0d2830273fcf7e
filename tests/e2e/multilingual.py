"""Seeded strings in many scripts, with the spacing, digits and symbols that trip tokenizers."""

import random

SENTENCES = (
    "I'm sure they'll say it's fine, but we've DON'T and isn’t too.",
    "Größere Änderungen heißen über kurz oder lang Ärger.",
    "L'été dernier, où étaient « les œufs » ? ¿Quién comió piña?",
    "Zażółć gęślą jaźń. Příliš žluťoučký kůň. İstanbul'da ılık bir gün.",
    "Tiếng Việt có nhiều dấu, Tie\u0302\u0301ng Vie\u0323\u0302t cu\u0303ng va\u0323\u0302y.",
    "Почему небо голубое? Це дуже цікаве питання. Γιατί ο ουρανός είναι μπλε;",
    "天空为什么是蓝色的？因为阳光被散射了。二〇二四年１２月",
    "空はなぜ青いのですか。コンピューターで調べましょう。 하늘은 왜 파란가요?",
    "لماذا السماء زرقاء؟ ١٢٣٤ چرا آسمان آبی\u200cاست؟ למה השמים כחולים?",
    "आकाश नीला क्यों है? १२३ আকাশ নীল কেন? வானம் ஏன் நீலமாக இருக்கிறது?",
    "ทำไมท้องฟ้าถึงเป็นสีฟ้า ហេតុអ្វីមេឃពណ៌ខៀវ რატომ არის ცა ლურჯი? ሰማዩ ለምን ሰማያዊ ነው?",
    'def f(x):\n\tif x >= 0x1F:\r\n        return {"a": [1, 2.5e-3]}  # done\n\n',
    "https://example.com/a_b?c=1&d=%20 <b>$1,234,567.89</b> 3½ Ⅻ x² ±5 °C",
    "👩\u200d👩\u200d👧 🇫🇷 ❤\ufe0f 👍🏽 1\ufe0f\u20e3 🦙!!! ... --- ***",
)

# Controls and ASCII, alphabets from Latin to Khmer, symbols, CJK, Hangul, forms, emoji, rare Han.
BLOCKS = (
    *((0, 0x7F), (0x80, 0x36F), (0x370, 0x6FF), (0x900, 0x10FF), (0x1100, 0x17FF)),
    *((0x1E00, 0x1FFF), (0x2000, 0x2BFF), (0x3000, 0x33FF), (0x4E00, 0x9FFF), (0xAC00, 0xD7A3)),
    *((0xFB00, 0xFFFF), (0x1D400, 0x1D7FF), (0x1F300, 0x1FAFF), (0x20000, 0x2A6DF)),
)
GAPS = ("", "", " ", " ", "  ", "    ", "\n", "\n\n", " \n ", "\r\n", "\t", "\xa0", "\u3000")


def part(draw, specials):
    kind = draw.random()
    if kind < 0.55:
        sentence = draw.choice(SENTENCES)
        start = draw.randrange(len(sentence))
        return sentence[start : start + draw.randint(1, 40)]
    if kind < 0.85:
        block = draw.choice(BLOCKS)
        return "".join(chr(draw.randint(*block)) for _ in range(draw.randint(1, 10)))
    if kind < 0.92:
        return str(draw.getrandbits(draw.randint(1, 40)))
    return draw.choice(specials)[: draw.choice((None, None, -1))]


def strings(count, specials):
    """`specials` are the texts of control tokens, which appear whole and cut short."""
    draw = random.Random(1)
    return [
        "".join(draw.choice(GAPS) + part(draw, specials) for _ in range(draw.randint(1, 8)))
        + draw.choice(GAPS)
        for _ in range(count)
    ]
