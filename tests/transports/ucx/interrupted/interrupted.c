/* Links that end at awkward moments, over TCP or RDMA. These need MUSTER_TRANSPORT=ucx. */
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/sysinfo.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/c/stream.h"

enum { MAX_INGEST_THREADS = 8, MAX_STEPS = 200 };

/* If positive, this process stops itself after so many more steps. */
static int steps_left;

unsigned ucp_worker_progress(void *worker);

/* Takes the place of UCX's function, to count steps: its first call, and each that did work. */
unsigned ucp_worker_progress(void *worker)
{
    static _Thread_local unsigned (*real)(void *);
    bool is_first = !real;
    if (is_first)
        *(void **)&real =
            dlsym(dlopen("libucp.so.0", RTLD_NOW | RTLD_NOLOAD), "ucp_worker_progress");
    unsigned work = real(worker);
    if ((is_first || work) && steps_left > 0 && --steps_left == 0)
        raise(SIGSTOP);
    return work;
}

/* Forks a worker that stops after that many steps. Returns its pid once it has, or 0 if it was
 * connected by then. */
static pid_t start_worker_that_stops(int steps)
{
    char job[32];
    snprintf(job, sizeof job, "victim%d", steps);
    const struct muster_options *options =
        MUSTER_OPTIONS(.address = server.address, .token = token_for(job), .world_size = 1,
                       .connect_timeout_ms = DEADLINE_MS);
    pid_t pid = fork();
    if (pid == 0) {
        muster_worker *worker;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        steps_left = steps;
        _exit(muster_connect(options, &worker, NULL) != 0);
    }
    int how;
    AWAIT(waitpid(pid, &how, WNOHANG | WUNTRACED) == pid);
    TRUE(WIFSTOPPED(how) || how == 0);
    return WIFSTOPPED(how) ? pid : 0;
}

/* A bystander on each ingest thread keeps its UCX worker alive, and shows that it still works. */
SERVED(interrupted, a_worker_that_stops_and_dies_at_each_step_of_setup_disturbs_no_other,
       LONG_LEASE)
{
    struct scripted_rank bystanders[MAX_INGEST_THREADS];
    int count = MIN(get_nprocs(), MAX_INGEST_THREADS);
    for (int rank = 0; rank < count; rank++) {
        bystanders[rank] = scripted_rank_start(rank, count, NULL);
        OK(scripted_rank_try(&bystanders[rank], "connect; open"));
    }
    int steps = 1;
    for (pid_t victim; (victim = start_worker_that_stops(steps)); steps++) {
        TRUE(steps < MAX_STEPS);
        for (int rank = 0; rank < count; rank++)
            OK(scripted_rank_try(&bystanders[rank], "push 0 0; flush"));
        kill(victim, SIGKILL);
        EQUAL(exit_status_of(victim), 128 + SIGKILL);
    }
    TRUE(steps > 1);
    for (int rank = 0; rank < count; rank++) {
        OK(scripted_rank_try(&bystanders[rank], "push 0 0; finish; close"));
        scripted_rank_kill(&bystanders[rank]);
    }
}
