/* A dataset's state machine: the table of its states, and the one function that changes them. */
#ifndef SERVER_DATASET_STATE_H
#define SERVER_DATASET_STATE_H

#include "server/dataset/event.h"

/* The states as admins are shown them. */
enum phase { PHASE_OPEN, PHASE_SCORING, PHASE_SEALED, PHASE_FAILED, PHASE_STORED, PHASES };

struct state_row {
    const char *name;
    enum phase phase;
    uint32_t events;     /* a bit for each enum event_type that can happen in this state */
    uint32_t successors; /* a bit for each other state that one of those can lead to */
};

extern const struct state_row dataset_states[DATASET_STATES];

/* What the caller of dataset_apply has to do next. */
enum effect {
    EFFECT_START_WORK = 1 << 0, /* have the pool do what dataset_begin_work gives */
    EFFECT_WAKE = 1 << 1,       /* wake the dataset's waiters, and have the tick look at it */
    EFFECT_ANNOUNCE = 1 << 2,   /* call announce_event, unless this is a replay */
};

/* Changes the dataset and its state by an event, taking over the memory that it keeps from that.
 * Returns a mask of EFFECT_* bits, which say what the caller must do next. It cannot fail, and does
 * no I/O. It needs the job's lock and the rows lock. Aborts if the event is not allowed in the
 * dataset's state, or if an invariant no longer holds after it. */
unsigned dataset_apply(struct dataset *dataset, struct dataset_event *event);

#endif
