#include "tests/unit/unit.h"

#include "engine/grammar/gbnf.h"
#include "engine/grammar/matcher.h"
#include "kernels/numbers.h"
#include "tests/random.h"

/* Token 0 has no text, as one that ends an answer. */
static const struct lexicon lexicon = {
    .pieces = (struct piece[]){{.text = "", .size = 0, .id = 0},
                               {.text = "</think>", .size = 8, .id = 2},
                               {.text = "<think>", .size = 7, .id = 1}},
    .places = (uint32_t[]){0, 2, 1},
    .count = 3};

static bool compile(struct grammar *grammar, const char *text, struct error *err) {
    uint32_t root;
    grammar_init(grammar);
    const bool ok = gbnf_rule(grammar, text, strlen(text), &lexicon, &root, err) &&
                    grammar_finish(grammar, root, err);
    if (!ok)
        grammar_clear(grammar);
    return ok;
}

static bool matches(struct matcher *matcher, const char *text) {
    const uint32_t start = matcher_settle(matcher, matcher_start(matcher));
    const uint32_t state = matcher_walk(matcher, start, text, strlen(text));
    assert_false(matcher_has_failed(matcher));
    return matcher_accepts(matcher, state);
}

static void each_part_of_the_notation_means_what_it_should(void **state) {
    (void)state;
    static const struct {
        const char *grammar, *right[4], *wrong[4];
    } cases[] = {
        {"root ::= \"\\x41\\xe9\\u6C34\\U0001F600\\t\\r\\n\\\\\\\"\\[\\]#\"",
         {"Aé水😀\t\r\n\\\"[]#"},
         {"A\xe9"}},
        {"root ::= [ぁ-ゟ\\x00-\\x1F]", {"ぁ", "ゟ", "\n"}, {"぀", "゠", " ", "\xE3\x81"}},
        {"root ::= [^\\n水]", {"a", "é", "\U0010FFFF"}, {"\n", "水", "\xFF", "\xED\xA0\x80"}},
        {"root ::= [-a] [a-] [\\]^#] [a\\-z]", {"--]-", "aa^z", "a-#a"}, {"b-]a", "aa^b"}},
        {"root ::= . [^]", {"\n😀", "é水"}, {"a", "abc", "a\xC0\x80"}},
        {"root ::= \"ab\"{2} \"c\" { 1 , 2 } \"d\"{2,} \"e\"{0}",
         {"ababcdd", "ababccddd"},
         {"abbcdd", "ababcccdd", "ababcd", "ababcdde"}},
        {"root ::= \"a\"{2}+?", {"", "aa", "aaaa"}, {"a", "aaa"}},
        {"root ::= [ab]{3,2000000000}", {"aba"}, {"ab"}},
        {"root ::= | \"a\" | \"\" \"b\" ()", {"", "a", "b"}, {"ab"}},
        {"\xEF\xBB\xBF# x\r\n\r\nroot ::= # y\r\n a-1 | # z\r\n (\r\n B_ # )\r\n B_)\r\n"
         "a-1::=\"a\r\n\"\rB_ ::= \"b\" # w",
         {"a\n", "bb"},
         {"a\r\n", "b"}},
        {"root ::= \"a\"\nroot ::= \"b\"", {"b"}, {"a"}},
        {"root ::= \"(\" root \")\" root | root{0}", {"", "(()())()"}, {"(()", ")("}},
        {"root ::= <think> in </think> .*\nin ::= !</think>*",
         {"<think></think>", "<think><</thin</think>a"},
         {"<think>a", "a</think>"}},
        {"root ::= <[1]> !<[2]>+ <[2]>",
         {"<think>a</think>", "<think><</think>"},
         {"<think></think>", "<think>a</think></think>", "<think></think></think>"}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct grammar grammar;
        struct error err;
        assert_ok(compile(&grammar, cases[i].grammar, &err), err);
        struct matcher *matcher = matcher_new(&grammar);
        for (size_t j = 0; j < COUNT_OF(cases[i].right); j++)
            if ((cases[i].right[j] && !matches(matcher, cases[i].right[j])) ||
                (cases[i].wrong[j] && matches(matcher, cases[i].wrong[j])))
                fail_msg("%s misjudges a text in place %zu", cases[i].grammar, j);
        matcher_free(matcher);
        grammar_clear(&grammar);
    }
}

static void a_mistake_is_named_with_its_place(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"# nothing", "no rule named root"},
        {"root = \"a\"", "line 1, column 6: expected `::=`, but found `=`"},
        {"\xEF\xBB\xBFroot ::= \"水\" x", "line 1, column 14: the rule \"x\" is not defined"},
        {"\r\n\r\nroot ::= \"a\\\"", "line 3, column 10: this `\"` is never closed"},
        {"root ::= [a-", "column 10: this `[` is never closed"},
        {"root ::= (\"a\"\nb ::= \"b\"", "line 1, column 10: this `(` is never closed"},
        {"root ::= \"a\")", "column 13: expected an item, `|` or the end of the line"},
        {"root ::= “a”",
         "column 10: expected an item, `|` or the end of the line, but found U+201C"},
        {"root ::= * \"a\"", "column 10: expected an item"},
        {"root ::= \"a\"\n | \"b\"", "line 2, column 2: outside a group, a `|` must end a line"},
        {"root ::= b |\nb ::= \"b\"", "line 2, column 3: the rule before this one has not ended"},
        {"root ::= [\\d]", "column 11: unknown escape"},
        {"root ::= \"\\u12\"", "column 11: \\u needs 4 hexadecimal digits"},
        {"root ::= \"\\U00110000\"", "Unicode ends at"},
        {"root ::= \"\\ud83d\\ude00\"", "a surrogate is no character"},
        {"root ::= \"\xE9\"", "column 11: the text is not UTF-8"},
        {"root ::= [az-a]", "column 12: this range runs backwards"},
        {"root ::= []", "this class is empty"},
        {"root ::= .{3,2}", "column 11: the first count is above the second"},
        {"root ::= .{,2}", "column 12: expected a number"},
        {"root ::= .{2", "expected `}`, but the line ends"},
        {"root ::= .{99999999999999999999}", "a number may be at most"},
        {"root ::= <[3]>", "there is no token 3: ids go from 0 to 2"},
        {"root ::= <[0]>", "<[0]> is not a token that this model's answers can show"},
        {"root ::= <name>", "column 10: <name> is not a token"},
        {"root ::= <think", "this `<` is never closed"},
        {"root ::= !<think>{3}", "column 10: a negated token is supported only with"},
        {"root ::= !\"a\"", "expected a token after `!`"},
        {"root ::= s\ns ::= \"a\" | s \"b\"",
         "line 2, column 1: the rule \"s\" can start with itself"},
        {"root ::= \"a\"* (\"b\" | ) root? \"c\"", "the rule \"root\" can start with itself"},
        {"root ::= \"a\" root", "no answer can satisfy it"},
    };
    struct grammar grammar;
    struct error err;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(compile(&grammar, cases[i][0], &err), err, cases[i][1]);
}

static void large_grammars_work_or_meet_a_limit(void **state) {
    (void)state;
    static const struct {
        const char *part;
        size_t count;
        const char *message;
    } cases[] = {{"(", 100000, "nest only 256 deep"},
                 {" \"ab\"", 200000, "too large to enforce"},
                 {"        ", 1 << 19, "but may have 4194304"}};
    struct buffer text = {0};
    struct grammar grammar;
    struct error err;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        buffer_append_text(&text, "root ::= ");
        for (size_t j = 0; j < cases[i].count; j++)
            buffer_append_text(&text, cases[i].part);
        assert_refused(compile(&grammar, text.data, &err), err, cases[i].message);
        buffer_truncate(&text, 0);
    }
    enum { N_RULES = 50000 };
    for (int i = 0; i < N_RULES; i++)
        buffer_printf(&text, "r%d ::= r%d\n", i, i + 1);
    buffer_printf(&text, "root ::= r0\nr%d ::= \"a\"", N_RULES);
    assert_ok(compile(&grammar, text.data, &err), err);
    struct matcher *matcher = matcher_new(&grammar);
    assert_true(matches(matcher, "a"));
    matcher_free(matcher);
    grammar_clear(&grammar);
    buffer_append_text(&text, " | r0");
    assert_refused(compile(&grammar, text.data, &err), err, "can start with itself");
    buffer_free(&text);
}

/* Random grammars are drawn as trees. A plain recogniser works on those, and never sees a rule. */
enum { N_NAMES = 3, N_LETTERS = 3, MAX_NODES = 64, MAX_LENGTH = 4, N_TEXTS = 121 };
enum node_kind { NODE_LETTERS, NODE_NAME, NODE_SEQUENCE, NODE_CHOICE, NODE_REPEAT };

static const char *const letters[N_LETTERS] = {"a", "é", "水"};

struct node {
    enum node_kind kind;
    uint32_t value; /* a bit for each letter, or a name, or the least count */
    uint32_t most;
    const struct node *parts[2];
};

struct tree {
    uint64_t seed;
    struct node nodes[MAX_NODES];
    size_t n_nodes;
    const struct node *bodies[N_NAMES];
    struct buffer text;
    uint32_t word[MAX_LENGTH], length;      /* the text to recognise */
    uint32_t ends[N_NAMES][MAX_LENGTH + 1]; /* a bit for each, of a name from a start */
};

static void draw_letters(struct tree *tree, struct node *node) {
    static const struct {
        const char *text;
        uint32_t set;
    } forms[] = {{"\"a\"", 1}, {"\"\\xE9\"", 2}, {"\"水\"", 4}, {"[a-\\u00e9]", 3},
                 {"[^é]", 5},  {"[水é]", 6},     {".", 7},      {"[^b-\\U0010FFFF]", 1}};
    const size_t form = random_below(&tree->seed, COUNT_OF(forms));
    node->value = forms[form].set;
    buffer_append_text(&tree->text, forms[form].text);
}

static void draw_counts(struct tree *tree, struct node *node) {
    static const struct {
        const char *text;
        uint32_t least, most;
    } forms[] = {{"*", 0, UNBOUNDED}, {"+", 1, UNBOUNDED},    {"?", 0, 1},    {"{2}", 2, 2},
                 {"{0,2}", 0, 2},     {"{2,}", 2, UNBOUNDED}, {"{1,3}", 1, 3}};
    const size_t form = random_below(&tree->seed, COUNT_OF(forms));
    node->value = forms[form].least;
    node->most = forms[form].most;
    buffer_append_text(&tree->text, forms[form].text);
}

static const char *const names[N_NAMES] = {"root", "x", "y-1"};

/* It has brackets only where it would otherwise bind less tightly than its parent. */
static const struct node *draw_node(struct tree *tree, int depth, enum node_kind parent) {
    struct node *node = &tree->nodes[tree->n_nodes++];
    const uint32_t number = depth ? random_below(&tree->seed, 9) : random_below(&tree->seed, 3);
    node->kind = (enum node_kind)(number < 2   ? NODE_LETTERS
                                  : number < 3 ? NODE_NAME
                                               : NODE_SEQUENCE + number % 3);
    const bool has_brackets = (node->kind == NODE_CHOICE && parent != NODE_CHOICE) ||
                              (node->kind == NODE_SEQUENCE && parent == NODE_REPEAT);
    buffer_append_text(&tree->text, has_brackets ? "(\n" : "");
    if (node->kind == NODE_LETTERS)
        draw_letters(tree, node);
    else if (node->kind == NODE_NAME)
        buffer_append_text(&tree->text, names[node->value = random_below(&tree->seed, N_NAMES)]);
    else
        node->parts[0] = draw_node(tree, depth - 1, node->kind);
    if (node->kind == NODE_REPEAT)
        draw_counts(tree, node);
    if (node->kind == NODE_SEQUENCE || node->kind == NODE_CHOICE) {
        buffer_append_text(&tree->text, node->kind == NODE_CHOICE ? "|" : " ");
        node->parts[1] = draw_node(tree, depth - 1, node->kind);
    }
    buffer_append_text(&tree->text, has_brackets ? ")" : "");
    return node;
}

/* Where the node can end, from any of these places. */
static uint32_t find_ends(const struct tree *tree, const struct node *node, uint32_t starts) {
    uint32_t ends = 0;
    if (node->kind == NODE_SEQUENCE)
        return find_ends(tree, node->parts[1], find_ends(tree, node->parts[0], starts));
    if (node->kind == NODE_CHOICE)
        return find_ends(tree, node->parts[0], starts) | find_ends(tree, node->parts[1], starts);
    for (uint32_t n = 0; node->kind == NODE_REPEAT && n <= MAX_LENGTH && n <= node->most; n++) {
        ends |= n >= node->value ? starts : 0;
        starts = starts ? find_ends(tree, node->parts[0], starts) : 0;
    }
    for (uint32_t at = 0; at <= tree->length; at++) {
        if (starts >> at & 1 && node->kind == NODE_NAME)
            ends |= tree->ends[node->value][at];
        if (starts >> at & 1 && node->kind == NODE_LETTERS && at < tree->length)
            ends |= (node->value >> tree->word[at] & 1) << (at + 1);
    }
    return ends;
}

static bool recognise(struct tree *tree) {
    memset(tree->ends, 0, sizeof tree->ends);
    for (bool has_grown = true; has_grown;) {
        has_grown = false;
        for (size_t name = 0; name < N_NAMES; name++)
            for (uint32_t at = 0; at <= tree->length; at++) {
                const uint32_t ends = find_ends(tree, tree->bodies[name], 1U << at);
                has_grown |= ends != tree->ends[name][at];
                tree->ends[name][at] = ends;
            }
    }
    return tree->ends[0][0] >> tree->length & 1;
}

/* A bit for each name that can start the node. The word is empty, and has been recognised. */
static uint32_t find_starters(const struct tree *tree, const struct node *node) {
    if (node->kind == NODE_LETTERS || node->kind == NODE_NAME)
        return node->kind == NODE_NAME ? 1U << node->value : 0;
    const bool has_second = node->kind == NODE_CHOICE ||
                            (node->kind == NODE_SEQUENCE && find_ends(tree, node->parts[0], 1));
    return find_starters(tree, node->parts[0]) |
           (has_second ? find_starters(tree, node->parts[1]) : 0);
}

static bool is_left_recursive(struct tree *tree) {
    tree->length = 0;
    recognise(tree);
    uint32_t reached = (1U << N_NAMES) - 1;
    for (size_t step = 0; step < N_NAMES; step++) {
        uint32_t next = 0;
        for (size_t name = 0; name < N_NAMES; name++)
            next |= reached >> name & 1 ? find_starters(tree, tree->bodies[name]) : 0;
        reached = next;
    }
    return reached != 0;
}

/* Tries every text of up to MAX_LENGTH letters, and counts those that match. */
static size_t compare_all_texts(struct tree *tree, struct matcher *matcher) {
    size_t n_matching = 0;
    for (uint32_t number = 0; number < N_TEXTS; number++) {
        struct buffer text = {0};
        tree->length = 0;
        for (uint32_t rest = number; rest > 0; rest = (rest - 1) / N_LETTERS)
            buffer_append_text(&text, letters[tree->word[tree->length++] = (rest - 1) % N_LETTERS]);
        const bool is_matching = recognise(tree);
        if ((matcher && matches(matcher, buffer_text(&text))) != is_matching)
            fail_msg("%s\nmisjudges \"%s\"", tree->text.data, buffer_text(&text));
        n_matching += is_matching;
        buffer_free(&text);
    }
    return n_matching;
}

static void random_grammars_match_what_a_plain_recogniser_does(void **state) {
    (void)state;
    size_t n_usable = 0, n_matching = 0;
    for (uint64_t seed = 0; seed < 1000; seed++) {
        struct tree tree = {.seed = seed};
        for (size_t name = 0; name < N_NAMES; name++) {
            buffer_printf(&tree.text, "\n%s ::= ", names[name]);
            tree.bodies[name] = draw_node(&tree, 3, NODE_CHOICE);
        }
        struct grammar grammar;
        struct error err;
        if (is_left_recursive(&tree)) {
            assert_refused(compile(&grammar, tree.text.data, &err), err, "can start with itself");
        } else if (compile(&grammar, tree.text.data, &err)) {
            struct matcher *matcher = matcher_new(&grammar);
            n_usable++;
            n_matching += compare_all_texts(&tree, matcher);
            matcher_free(matcher);
            grammar_clear(&grammar);
        } else {
            assert_string_equal(err.message, "no answer can satisfy it");
            compare_all_texts(&tree, NULL);
        }
        buffer_free(&tree.text);
    }
    assert_true(n_usable > 300);
    assert_in_range(n_matching, n_usable * N_TEXTS / 10, n_usable * N_TEXTS * 9 / 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_part_of_the_notation_means_what_it_should),
        cmocka_unit_test(a_mistake_is_named_with_its_place),
        cmocka_unit_test(large_grammars_work_or_meet_a_limit),
        cmocka_unit_test(random_grammars_match_what_a_plain_recogniser_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
