// The instructions are those of Python's pickletools module.
#include "checkpoint/formats/pickle.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/memory.h"
#include "base/text.h"

enum {
    TEXT_LIMIT = 4096 // longer text is no name, and is passed over
};

typedef struct {
    FILE *stream;
    uint64_t bytes_left;
    PickleValue *newest;
    PickleValue stack; // a NULL among its items is a mark
    PickleValue memo;
    bool stopped;
    Error *error;
} Machine;

static bool malformed(Machine *machine) {
    return fail_input(machine->error, "its pickle is malformed");
}

// With no `bytes`, passes over them.
static bool take(Machine *machine, void *bytes, uint64_t size) {
    if (size > machine->bytes_left)
        return fail_input(machine->error, "its pickle is longer than the limit of %s",
                          label_bytes(PICKLE_SIZE_LIMIT).text);
    machine->bytes_left -= size;
    bool ok = bytes ? fread(bytes, 1, size, machine->stream) == size
                    : fseeko(machine->stream, (off_t)size, SEEK_CUR) == 0;
    return ok || fail_input(machine->error, "it is cut short");
}

static void append(PickleValue *list, PickleValue *item) {
    list->items = array_make_space(list->items, (size_t)list->count, sizeof(void *));
    list->items[list->count++] = item;
}

static PickleValue *create(Machine *machine, PickleKind kind) {
    PickleValue *value = memory_new(1, sizeof *value);
    *value = (PickleValue){kind, .older = machine->newest};
    return machine->newest = value;
}

static PickleValue *push_new(Machine *machine, PickleKind kind) {
    append(&machine->stack, create(machine, kind));
    return machine->newest;
}

// NULL at a mark or the bottom.
static PickleValue *top(const Machine *machine) {
    return machine->stack.count ? machine->stack.items[machine->stack.count - 1] : NULL;
}

static PickleValue *pop(Machine *machine) {
    PickleValue *value = top(machine);
    machine->stack.count -= value != NULL;
    return value;
}

enum {
    TO_MARK = -1
};

// Pops `count` values, or all as far as the mark. They stay in place until the next push.
static bool pop_run(Machine *machine, int count, PickleValue *run) {
    *run = (PickleValue){0};
    while ((count == TO_MARK || run->count < (uint32_t)count) && pop(machine))
        run->count++;
    if (count == TO_MARK ? machine->stack.count == 0 : run->count < (uint32_t)count)
        return malformed(machine);
    if (run->count)
        run->items = machine->stack.items + machine->stack.count;
    machine->stack.count -= count == TO_MARK;
    return true;
}

static void extend(PickleValue *container, const PickleValue *run) {
    for (uint32_t i = 0; i < run->count; i++)
        append(container, run->items[i]);
}

// What follows are the instructions. Each gets its table row's `variant`, and its `operand`.

static bool ignore(Machine *machine, int variant, uint64_t operand) {
    (void)machine, (void)variant, (void)operand;
    return true;
}

static bool push_empty(Machine *machine, int kind, uint64_t operand) {
    (void)operand;
    return push_new(machine, kind);
}

static bool push_mark(Machine *machine, int variant, uint64_t operand) {
    (void)variant, (void)operand;
    append(&machine->stack, NULL);
    return true;
}

static bool push_integer(Machine *machine, int is_signed, uint64_t operand) {
    push_new(machine, PICKLE_INTEGER)->integer = is_signed ? (int32_t)operand : (int64_t)operand;
    return true;
}

static bool push_long(Machine *machine, int variant, uint64_t size) {
    (void)variant;
    uint64_t bits = 0;
    if (size > sizeof bits)
        return take(machine, NULL, size) && push_new(machine, PICKLE_OTHER);
    if (!take(machine, &bits, size))
        return false;
    if (size > 0 && size < sizeof bits && bits >> (8 * size - 1))
        bits |= UINT64_MAX << 8 * size;
    push_new(machine, PICKLE_INTEGER)->integer = (int64_t)bits;
    return true;
}

static bool push_bytes(Machine *machine, int kind, uint64_t size) {
    if (kind != PICKLE_TEXT || size > TEXT_LIMIT)
        return take(machine, NULL, size) && push_new(machine, PICKLE_OTHER);
    char *text = push_new(machine, PICKLE_TEXT)->text = memory_new(size + 1, 1);
    return take(machine, text, size);
}

static bool push_sequence(Machine *machine, int count, uint64_t operand) {
    (void)operand;
    PickleValue run;
    if (!pop_run(machine, count, &run))
        return false;
    PickleValue *sequence = create(machine, PICKLE_SEQUENCE);
    extend(sequence, &run);
    append(&machine->stack, sequence);
    return true;
}

static bool discard(Machine *machine, int count, uint64_t operand) {
    (void)operand;
    PickleValue run;
    return pop_run(machine, count, &run);
}

static bool add_items(Machine *machine, int count, uint64_t operand) {
    (void)operand;
    PickleValue run;
    if (!pop_run(machine, count, &run))
        return false;
    if (top(machine) && top(machine)->kind == PICKLE_SEQUENCE)
        extend(top(machine), &run);
    return top(machine) || malformed(machine);
}

static bool add_pairs(Machine *machine, int count, uint64_t operand) {
    (void)operand;
    PickleValue run;
    if (!pop_run(machine, count, &run))
        return false;
    PickleValue *map = top(machine);
    if (!map || (map->kind != PICKLE_MAP && map->kind != PICKLE_CALL) || run.count % 2)
        return malformed(machine);
    extend(map, &run);
    return true;
}

// A line for the module, and one for the name in it.
static bool read_name(Machine *machine, int variant, uint64_t operand) {
    (void)variant, (void)operand;
    char name[256];
    for (size_t length = 0, lines = 0; length < sizeof name; length++) {
        if (!take(machine, &name[length], 1))
            return false;
        if (name[length] != '\n')
            continue;
        name[length] = '.';
        if (++lines == 2) {
            push_new(machine, PICKLE_NAME)->text = string_format("%.*s", (int)length, name);
            return true;
        }
    }
    return malformed(machine);
}

static bool join_name(Machine *machine, int variant, uint64_t operand) {
    (void)variant, (void)operand;
    const PickleValue *name = pop(machine), *module = pop(machine);
    if (!module || module->kind != PICKLE_TEXT || !name || name->kind != PICKLE_TEXT)
        return malformed(machine);
    push_new(machine, PICKLE_NAME)->text = string_format("%.128s.%.128s", module->text, name->text);
    return true;
}

static bool note_call(Machine *machine, int count, uint64_t operand) {
    (void)operand;
    PickleValue run;
    if (!pop_run(machine, count, &run) || run.count < 2)
        return false;
    const PickleValue *callee = run.items[0], *arguments = run.items[1];
    PickleValue *call = push_new(machine, PICKLE_CALL);
    call->callee = callee;
    call->arguments = arguments;
    return true;
}

static bool note_reference(Machine *machine, int variant, uint64_t operand) {
    (void)variant, (void)operand;
    const PickleValue *description = pop(machine);
    if (description)
        push_new(machine, PICKLE_REFERENCE)->arguments = description;
    return description || malformed(machine);
}

// Python numbers its memo from 0 or 1, and leaves no gaps.
static bool remember(Machine *machine, int takes_next, uint64_t index) {
    PickleValue *memo = &machine->memo;
    index = takes_next ? memo->count : index;
    if (!top(machine) || index > memo->count + 1)
        return malformed(machine);
    while (memo->count <= index)
        append(memo, NULL);
    memo->items[index] = top(machine);
    return true;
}

static bool recall(Machine *machine, int variant, uint64_t index) {
    (void)variant;
    if (index >= machine->memo.count || !machine->memo.items[index])
        return malformed(machine);
    append(&machine->stack, machine->memo.items[index]);
    return true;
}

static bool stop(Machine *machine, int variant, uint64_t operand) {
    (void)variant, (void)operand;
    machine->stopped = true;
    return top(machine) || malformed(machine);
}

static const struct {
    bool (*run)(Machine *machine, int variant, uint64_t operand);
    int operand_size;
    int variant;
} instructions[UINT8_MAX + 1] = {
    [0x80] = {ignore, 1},                      // PROTO
    [0x95] = {ignore, 8},                      // FRAME
    ['.'] = {stop},                            // STOP
    ['('] = {push_mark},                       // MARK
    ['0'] = {discard, 0, 1},                   // POP
    ['1'] = {discard, 0, TO_MARK},             // POP_MARK
    ['N'] = {push_empty, 0, PICKLE_OTHER},     // NONE
    [0x88] = {push_empty, 0, PICKLE_OTHER},    // NEWTRUE
    [0x89] = {push_empty, 0, PICKLE_OTHER},    // NEWFALSE
    ['G'] = {push_empty, 8, PICKLE_OTHER},     // BINFLOAT
    ['K'] = {push_integer, 1},                 // BININT1
    ['M'] = {push_integer, 2},                 // BININT2
    ['J'] = {push_integer, 4, true},           // BININT
    [0x8a] = {push_long, 1},                   // LONG1
    [0x8b] = {push_long, 4},                   // LONG4
    ['U'] = {push_bytes, 1, PICKLE_TEXT},      // SHORT_BINSTRING
    ['T'] = {push_bytes, 4, PICKLE_TEXT},      // BINSTRING
    [0x8c] = {push_bytes, 1, PICKLE_TEXT},     // SHORT_BINUNICODE
    ['X'] = {push_bytes, 4, PICKLE_TEXT},      // BINUNICODE
    [0x8d] = {push_bytes, 8, PICKLE_TEXT},     // BINUNICODE8
    ['C'] = {push_bytes, 1, PICKLE_OTHER},     // SHORT_BINBYTES
    ['B'] = {push_bytes, 4, PICKLE_OTHER},     // BINBYTES
    [0x8e] = {push_bytes, 8, PICKLE_OTHER},    // BINBYTES8
    [0x96] = {push_bytes, 8, PICKLE_OTHER},    // BYTEARRAY8
    [')'] = {push_empty, 0, PICKLE_SEQUENCE},  // EMPTY_TUPLE
    [']'] = {push_empty, 0, PICKLE_SEQUENCE},  // EMPTY_LIST
    [0x8f] = {push_empty, 0, PICKLE_SEQUENCE}, // EMPTY_SET
    ['}'] = {push_empty, 0, PICKLE_MAP},       // EMPTY_DICT
    [0x85] = {push_sequence, 0, 1},            // TUPLE1
    [0x86] = {push_sequence, 0, 2},            // TUPLE2
    [0x87] = {push_sequence, 0, 3},            // TUPLE3
    ['t'] = {push_sequence, 0, TO_MARK},       // TUPLE
    [0x91] = {push_sequence, 0, TO_MARK},      // FROZENSET
    ['a'] = {add_items, 0, 1},                 // APPEND
    ['e'] = {add_items, 0, TO_MARK},           // APPENDS
    [0x90] = {add_items, 0, TO_MARK},          // ADDITEMS
    ['s'] = {add_pairs, 0, 2},                 // SETITEM
    ['u'] = {add_pairs, 0, TO_MARK},           // SETITEMS
    ['c'] = {read_name},                       // GLOBAL
    [0x93] = {join_name},                      // STACK_GLOBAL
    ['R'] = {note_call, 0, 2},                 // REDUCE
    [0x81] = {note_call, 0, 2},                // NEWOBJ
    [0x92] = {note_call, 0, 3},                // NEWOBJ_EX
    ['b'] = {discard, 0, 1},                   // BUILD: an object's attributes hold no weights
    ['Q'] = {note_reference},                  // BINPERSID
    ['q'] = {remember, 1},                     // BINPUT
    ['r'] = {remember, 4},                     // LONG_BINPUT
    [0x94] = {remember, 0, true},              // MEMOIZE
    ['h'] = {recall, 1},                       // BINGET
    ['j'] = {recall, 4},                       // LONG_BINGET
};

static bool step(Machine *machine) {
    uint8_t code;
    uint64_t operand = 0;
    if (!take(machine, &code, 1))
        return false;
    if (!instructions[code].run)
        return fail_input(machine->error,
                          "its pickle has the instruction 0x%02x, which torch.save does not write",
                          code);
    return take(machine, &operand, (uint64_t)instructions[code].operand_size) &&
           instructions[code].run(machine, instructions[code].variant, operand);
}

bool pickle_read(Pickle *pickle, FILE *stream, Error *error) {
    Machine machine = {stream, PICKLE_SIZE_LIMIT, .error = error};
    bool ok = true;
    for (int count = 0; ok && !machine.stopped; count++)
        ok = count < PICKLE_INSTRUCTION_LIMIT
                 ? step(&machine)
                 : fail_input(error, "its pickle has more than the limit of %s instructions",
                              label_count(PICKLE_INSTRUCTION_LIMIT).text);
    *pickle = (Pickle){top(&machine), machine.newest};
    free(machine.stack.items);
    free(machine.memo.items);
    return ok;
}

void pickle_free(Pickle *pickle) {
    for (PickleValue *value = (PickleValue *)pickle->newest, *older; value; value = older) {
        older = value->older;
        free(value->items);
        free(value->text);
        free(value);
    }
    *pickle = (Pickle){0};
}

const PickleValue *pickle_item(const PickleValue *sequence, size_t index) {
    static const PickleValue nothing = {PICKLE_OTHER};
    bool exists = sequence->kind == PICKLE_SEQUENCE && index < sequence->count;
    return exists ? sequence->items[index] : &nothing;
}
