// No test machine need have two NUMA nodes, so the topologies are made up. The affinities are real.
#include "unit.h"

#include <linux/mempolicy.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "backend/cpu/placement.h"

// A character for each CPU: its node, or a dash if it may not be used.
static Topology made_up(const char *nodes) {
    Topology topology;
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        topology.node_of[cpu] = cpu < strlen(nodes) && nodes[cpu] != '-' ? nodes[cpu] - '0' : -1;
    return topology;
}

static void expect_share(const char *nodes, int index, int count, const char *expected) {
    Topology topology = made_up(nodes);
    cpu_set_t share = topology_share(&topology, index, count);
    char marks[16] = "";
    for (size_t cpu = 0; cpu < strlen(nodes); cpu++)
        marks[cpu] = CPU_ISSET(cpu, &share) ? 'x' : '.';
    assert_string_equal(marks, expected);
}

UNIT_TEST(a_share_is_the_whole_of_each_node_that_it_touches) {
    expect_share("00110011", 1, 2, "..xx..xx"); // hyperthreads are numbered last
    expect_share("01010101", 1, 4, "x.x.x.x.");
    expect_share("00001111", 1, 3, "xxxxxxxx");
    expect_share("00001111", 2, 3, "....xxxx");
    expect_share("00112233", 1, 2, "....xxxx");
    expect_share("-0----33", 0, 3, ".x......"); // in a cpuset
    expect_share("01", 4, 8, ".x");             // more ranks than CPUs
    expect_share("0000", 3, 4, "xxxx");
}

typedef struct {
    int cpus[2]; // how many each thread may use
    int policy;  // of the second thread's memory, or -1 where asking is forbidden
} Outcome;

// On two of this machine's CPUs, of which the second is said to be on that node.
static Outcome place(int second_node, int ranks, int threads) {
    static cpu_set_t whole;
    if (CPU_COUNT(&whole) == 0)
        sched_getaffinity(0, sizeof whole, &whole);
    if (CPU_COUNT(&whole) < 2)
        skip();
    sched_setaffinity(0, sizeof whole, &whole);
    Topology topology = topology_read();
    for (int cpu = 0, seen = 0; cpu < CPU_SETSIZE; cpu++) {
        assert_int_equal(topology.node_of[cpu] >= 0, CPU_ISSET(cpu, &whole));
        seen += topology.node_of[cpu] >= 0;
        if (topology.node_of[cpu] >= 0)
            topology.node_of[cpu] = seen > 2 ? -1 : (seen - 1) * second_node;
    }
    cpu_set_t cpus = topology_share(&topology, 0, 1);
#pragma omp parallel num_threads(2)
    {
        sched_setaffinity(0, sizeof cpus, &cpus);
        syscall(SYS_set_mempolicy, MPOL_DEFAULT, NULL, 0UL);
    }
    placement_apply(&topology, 0, ranks, threads);
    Outcome outcome = {.policy = -1};
#pragma omp parallel num_threads(2) private(cpus)
    {
        sched_getaffinity(0, sizeof cpus, &cpus);
        outcome.cpus[omp_get_thread_num()] = CPU_COUNT(&cpus);
        if (omp_get_thread_num() == 1)
            syscall(SYS_get_mempolicy, &outcome.policy, NULL, 0UL, NULL, 0UL);
    }
    return outcome;
}

static void expect_placed(Outcome outcome, int first_cpus, int second_cpus, int policy) {
    assert_int_equal(outcome.cpus[0], first_cpus);
    assert_int_equal(outcome.cpus[1], second_cpus);
    if (outcome.policy >= 0)
        assert_int_equal(outcome.policy, policy);
}

UNIT_TEST(ranks_and_threads_keep_to_their_nodes_unless_told_not_to) {
    expect_placed(place(1, 1, 2), 2, 1, MPOL_INTERLEAVE);
    expect_placed(place(1, 2, 2), 1, 1, MPOL_DEFAULT);
    expect_placed(place(1, 1, 1), 2, 2, MPOL_DEFAULT);
    expect_placed(place(0, 2, 2), 2, 2, MPOL_DEFAULT);
    setenv("OMP_PROC_BIND", "false", 1);
    expect_placed(place(1, 2, 2), 2, 2, MPOL_DEFAULT);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_share_is_the_whole_of_each_node_that_it_touches),
        cmocka_unit_test(ranks_and_threads_keep_to_their_nodes_unless_told_not_to)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
