"""Seeded random templates, over the variables of test_jinja_language.py."""

# A grammar: "$x" stands for one of the choices of x. Those without a "$" end the recursion.
# s is a string, i an integer, f a float, l a list, d a dict, b a truth, and a anything.
RULES = {
    "s": r"""word; text; ''; ' '; 'a'; 'l'; ', '; 'É\n'; 'a-b c'; "'"; '12'; '-1.50'; words[1]
        ($s + $s); ($a ~ $a); ($s * $k); $s[$k:$k]; $s[::$k]; $s[$k:]; ($a|string); ($a|tojson)
        ($s|upper); ($a|lower); ($s|title); $s.title(); ($s|capitalize); $s.swapcase(); ($a|trim)
        $s.strip($s); $s.lstrip(); $s.rstrip($s); ($s|replace($s, $a)); $s.replace($s, $s, $k)
        ($l|join($s)); $s.join($s); ($s|indent($k, $b, $b)); ($s|center($k)); $s.zfill($k)
        ($s|reverse); ($s|truncate(6, $b, '.', 1)); $s.removesuffix($s); ($s|urlencode)
        ($d|tojson(indent=$k, sort_keys=$b)); ('%s %r' % ($a, $a)); '{!r}{}'.format($a, $a)
        ($s if $b else $s); ($a|e|string ~ '')""",
    "k": "0; 1; 2; 3; -1; -2; 5; n; -9",
    "i": """0; 1; 2; n; -3; 10; 255; true
        $k; $i + $i; $i - $i; $i * $i; ($i // $i); ($i % $i); ($i) ** 2; (-$i); ($i)|abs
        ($s|length); ($l|length); ($d|count); ($s|int); (($f)|int); $s.find($s); $s.rfind($s, $k)
        $s.count($s, $k, $k); ($s|wordcount); (($i)|round(-1)); $l.count($a)""",
    "f": """half; 0.1; -2.5; 1e10; 3.0; 1e-5; 2.675
        $f + $i; $f - $f; $f * $f; $i / $i; ($f // $f); ($f % $f); (($f)|round($k)); ($s|float)
        (($f)|round($k, 'ceil')); (($i)|float)""",
    "l": """numbers; words; []; people; table.a
        [$a]; [$i, $f, $i]; [$s, $s, $s]; ($l + $l); $l[$k:$k:$k]; $l[$k:]; $s.split(); $s.split($s)
        $s.rsplit($s, $k); $s.split(none, $k); $s.rsplit(none, $k); $s.splitlines($b); ($s|list)
        ($l|sort(reverse=$b)); ($l|unique|list); ($l|reverse|list); ($l|select|list); ($d|list)
        ($l|reject('$t')|list); ($l|map('string')|list); ($l|map(attribute=$k)|list); ($d|dictsort)
        ($l|selectattr('age', '==', $a)|list); ($l|batch(2, $a)|list); ($l|slice(3)|list)
        (range($k, $k, $k)|list); ($d.items()|list); ($s.partition($s)|list); ($l * $k)""",
    "d": """table; {}; people[0]; tree[1]
        {$s: $a}; {$s: $a, $s: $a}; dict($d, a=$a)""",
    "b": """true; false
        $a == $a; $a != $a; $i < $f; $s <= $s; $l > $l; $i < $i <= $i; $s in $s; $a not in $l
        $a in $d; (not $a); ($b and $b); ($b or $b); (($a) is $t); (($a) is not $t)
        $s.startswith($s); $s.endswith(($s, $s), $k); $s.isalpha(); $s.istitle(); $s.isdigit()""",
    "t": "defined; none; string; number; integer; sequence; mapping; iterable; true; lower",
    "a": """nothing; missing; n; word
        $s; $s; ($i); ($i); ($f); $l; $d; ($b); $l[$k]; $s[$k]; $d[$s]; $d.name; $d.get($s, $a)
        ($l|first); ($l|last); ($l|max); ($l|sum); ($a or $a); ($a and $a); ($a if $a); ($a, $a)
        ($a|default($a, $b)); ($a + $a); ($a < $a); ($a in $a); ($a|length); ($a|list)""",
    # Statements, which share few names so that their scopes meet. None sets a name twice at
    # once, which Python 3.11.2, and so jinja2 on it, gets wrong.
    "v": "x; y; z",
    "e": """1; 2; 'a'; x; y; z; ns.total; loop is defined
        $e ~ $e; $e == $e; $v is defined; $v|default($e); [$e]""",
    "p": """{{ x }}; {{ y }}; {{ z }}; {{ ns.total }}; .
        $p$p; $p$p$p; {% set $v = $e %}$p; {% set y, x = $e, $e %}; {{ $e }}
        {% set ns.total = ns.total + 1 %}; {% if $e %}$p{% endif %}$p
        {% if not $e %}$p{% elif $e %}$p{% else %}$p{% endif %}; {% set $v %}$p{% endset %}$p
        {% for $v in numbers %}$q$p{% endfor %}$p; {% with $v = $e %}$p{% endwith %}$p
        {% for $v in numbers if $e %}$p$q{% else %}$p{% endfor %}
        {% macro m($v=1) %}$p{% endmacro %}$p{{ m() }}{{ m($e) }}
        {% filter upper %}$p{% endfilter %}; {% call($v) twice() %}$p{% endcall %}""",
    "q": """{{ loop.index }}; {{ loop.last }}; {{ loop.revindex0 }}; {{ loop.previtem }}; .
        {% if $e %}{% break %}{% endif %}; {% if ns.total is odd %}{% continue %}{% endif %}""",
}
CHOICES = {
    name: [choice.strip() for choice in rule.replace("\n", ";").split(";")]
    for name, rule in RULES.items()
}
PRELUDE = (
    "{% set ns = namespace(total=0) %}{% set x = 0 %}"
    "{% macro twice() %}{{ caller(1) }}{{ caller(2) }}{% endmacro %}"
)
NUMBERS = ["0", "-7", "65", "1234567", "true", "half", "-2.675", "1e16", "1234.5", "-0.0", "1e-7"]


class Maker:
    def __init__(self, rng):
        self.rng = rng

    def expand(self, text, depth):
        first, *others = text.split("$")
        return first + "".join(self.choose(part[0], depth - 1) + part[1:] for part in others)

    def choose(self, name, depth):
        choices = [choice for choice in CHOICES[name] if depth > 0 or "$" not in choice]
        return self.expand(self.rng.choice(choices), depth)

    def pick(self, *groups):
        """One choice from each group of them, with "|" between the choices."""
        return "".join(self.rng.choice(group.split("|")) for group in groups)

    def expression(self):
        return self.expand(self.pick("{{ [", "$s|$s|$i|$f|$l|$b|$a", "] }}"), 4)

    def program(self):
        return PRELUDE + self.expand("$p$p$p", 5)

    def layout(self):
        """Tags of every kind, amid white space and with every sign."""

        def space():
            return self.pick(*["|| |\t|\n|\n|a|\u00a0"] * 3)

        def tag(word):
            return space() + self.pick("{%", "||-|+", "| |\n", word, "| ", "||-|+", "%}") + space()

        makers = [
            lambda: tag("if n") + tag("endif"),
            lambda: tag("raw") + self.pick("|{{|{% x %}") + tag("endraw"),
            lambda: self.pick("{#", "|-|+", "| c |\n", "|-|+", "#}"),
            lambda: self.pick("{{", "|-|+", "n| n |\nn\n", "|-", "}}"),
        ]
        return "".join(space() + self.rng.choice(makers)() for _ in range(3)) + space()

    def formatting(self):
        value = self.rng.choice([*NUMBERS, "word"])
        if self.rng.random() < 0.4:
            size = self.pick("|1|6|13", "||.0|.1|.4")
            field = self.pick("%", "|-", "|+| ", "||#", "|0", size, "s|r|d|x|o|e|f|g|G")
            return f"{{{{ '{field}' % ({value},) }}}}"
        flags = self.pick("|||<|>|^|=|*^|0>", "|||+|-| ", "||||#", "||0")
        size = self.pick("|1|6|13", "|||,|_", "|||.0|.1|.4")
        field = flags + size + self.pick("||||d|x|b|e|f|F|g|%|s")
        return f"{{{{ '{{:{field}}}'.format({value}) }}}}"

    def wrapping(self):
        text = self.pick(*["a|bc|word|é1|-|-|--| | |  |.|\\n"] * 14)
        arguments = self.pick("1|3|5|12", ", true|, false", ", none|, '/'", "|, false")
        return f"{{{{ '{text}'|wordwrap({arguments}) }}}}"
