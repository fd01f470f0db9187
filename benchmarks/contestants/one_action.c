/* The CPU nanoseconds of one action: one_action LIBONNXRUNTIME MODEL
 *
 * Both contestants are called from C, with their buffers made beforehand. onnxruntime's wheel has
 * the library but no header, so its functions are taken from the OrtApi table by their positions,
 * which never change.
 */
#define _POSIX_C_SOURCE 200809L
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "policy.h"

enum { CREATE_ENV = 3, CREATE_SESSION = 7, RUN = 9, CREATE_OPTIONS = 10, SET_THREADS = 24,
       WRAP_TENSOR = 49, CREATE_CPU_MEMORY = 69 };
enum { API_VERSION = 16, ONLY_ERRORS = 3, FLOAT = 1, ROUNDS = 50, CALLS = 1000 };

typedef void *(*Function)();
static Function *api;
static void *session, *input, *output;
static float observation[] = POLICY_SAMPLE_OBSERVATION, action[POLICY_ACTION_SIZE];

static void check(void *failure) {
    if (failure) exit(1);
}

static void with_header(void) { policy_act(observation, action); }

static void with_onnxruntime(void) {
    static const char *inputs[] = {"observation"}, *outputs[] = {"action"};
    check(api[RUN](session, NULL, inputs, &input, (size_t)1, outputs, (size_t)1, &output));
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

/* The pointer is volatile so that the compiler keeps every call. */
static double round_of(void (*volatile act)(void)) {
    const float expected[] = POLICY_SAMPLE_ACTION;
    for (int i = 0; i < POLICY_ACTION_SIZE; i++) action[i] = NAN;
    const double start = now();
    for (int call = 0; call < CALLS; call++) act();
    const double taken = (now() - start) / CALLS;
    for (int i = 0; i < POLICY_ACTION_SIZE; i++)
        if (!(fabsf(action[i] - expected[i]) < 1e-5f)) exit(2);
    return taken;
}

int main(int count, char **words) {
    void *env, *options, *memory, *library = count == 3 ? dlopen(words[1], RTLD_NOW) : NULL;
    if (!library) return 1;
    Function *base = ((Function)dlsym(library, "OrtGetApiBase"))();
    api = base[0](API_VERSION);
    const int64_t seen[] = {1, POLICY_OBSERVATION_SIZE}, taken[] = {1, POLICY_ACTION_SIZE};
    check(api[CREATE_ENV](ONLY_ERRORS, "", &env));
    check(api[CREATE_OPTIONS](&options));
    check(api[SET_THREADS](options, 1));
    check(api[CREATE_SESSION](env, words[2], options, &session));
    check(api[CREATE_CPU_MEMORY](0, 0, &memory));
    check(api[WRAP_TENSOR](memory, observation, sizeof observation, seen, (size_t)2, FLOAT, &input));
    check(api[WRAP_TENSOR](memory, action, sizeof action, taken, (size_t)2, FLOAT, &output));
    double ours = INFINITY, theirs = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        ours = fmin(ours, round_of(with_header));
        theirs = fmin(theirs, round_of(with_onnxruntime));
    }
    printf("%f %f\n", ours, theirs);
    return 0;
}
