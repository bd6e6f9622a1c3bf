/* An external delegate for tests. It takes every NEG operator and runs the runtime's own kernel for it, so no two
 * may be adjacent. The option `mode` makes it misbehave. Only the leading fields of TFLite's structures are declared. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NEG = 59, DELEGATE = 51 };

typedef struct { int size; int data[]; } Ints;
typedef struct { void *inputs, *outputs, *intermediates, *temporaries, *user_data, *rest[5]; } Node;
typedef struct Context Context;
typedef struct Delegate Delegate;

typedef struct {
    void *(*init)(Context *, const char *, size_t);
    void (*free)(Context *, void *);
    int (*prepare)(Context *, Node *);
    int (*invoke)(Context *, Node *);
    void *profiling_string;
    int builtin_code;
    const char *custom_name;
    int version;
    void *rest[8];
} Registration;

struct Context {
    size_t tensors_size;
    int (*execution_plan)(Context *, Ints **);
    void *unused[5];
    int (*node_and_registration)(Context *, int, Node **, Registration **);
    int (*replace_nodes)(Context *, Registration, const Ints *, Delegate *);
};

struct Delegate {
    void *data;
    int (*prepare)(Context *, Delegate *);
    void *rest[8];
};

typedef struct { Delegate *delegate; Ints *nodes; } Partition;
typedef struct { Node node; int (*prepare)(Context *, Node *); int (*invoke)(Context *, Node *); } Original;

static int living;
static char mode[32], compiled[1024];
static int is(const char *name) { return !strcmp(mode, name); }

static void *kernel_init(Context *context, const char *buffer, size_t length) {
    Node *node;
    Registration *registration;
    Original *original = malloc(sizeof *original);
    context->node_and_registration(context, ((const Partition *)buffer)->nodes->data[0], &node, &registration);
    *original = (Original){*node, registration->prepare, registration->invoke};
    return original;
}

static void kernel_free(Context *context, void *original) {
    if (!living) fputs("a kernel outlived its delegate\n", stderr), abort();
}

static int kernel_prepare(Context *context, Node *node) {
    Original *original = node->user_data;
    return original->prepare(context, &original->node);
}

static int kernel_invoke(Context *context, Node *node) {
    Original *original = node->user_data;
    if (is("chatty")) for (int line = 0; line < 2000; line++) dprintf(1 + line % 2, "the accelerator is running\n");
    if (is("crash")) fputs("the accelerator fell over\n", stderr), abort();
    if (is("hang")) pause();
    return is("garbage") ? 0 : original->invoke(context, &original->node);
}

static int take_nodes(Context *context, Delegate *delegate) {
    Ints *plan;
    context->execution_plan(context, &plan);
    Ints *taken = calloc(plan->size + 1, sizeof(int));
    for (int step = 0; step < plan->size && !is("idle"); step++) {
        Node *node;
        Registration *registration;
        context->node_and_registration(context, plan->data[step], &node, &registration);
        if (registration->builtin_code == NEG) taken->data[taken->size++] = plan->data[step];
    }
    if (*compiled && access(compiled, F_OK)) {
        FILE *log = fopen(getenv("COMPILATIONS"), "a");
        fputs("compiled\n", log);
        fclose(log);
        fclose(fopen(compiled, "w"));
    }
    Registration kernel = {kernel_init, kernel_free, kernel_prepare, kernel_invoke, NULL, DELEGATE, "TestDelegate", 1};
    return context->replace_nodes(context, kernel, taken, delegate);
}

Delegate *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void (*report)(const char *)) {
    for (size_t option = 0; option < count; option++) {
        if (!strcmp(keys[option], "mode")) snprintf(mode, sizeof mode, "%s", values[option]);
        if (!strcmp(keys[option], "compiled")) snprintf(compiled, sizeof compiled, "%s", values[option]);
    }
    if (is("absent")) return report("no accelerator found"), NULL;
    Delegate *delegate = calloc(1, sizeof *delegate);
    delegate->prepare = take_nodes;
    living++;
    return delegate;
}

void tflite_plugin_destroy_delegate(Delegate *delegate) { living--, free(delegate); }
