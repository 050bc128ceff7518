#include "worker/core/link_choice.h"

#include <stdio.h>

enum {
    MIN_SETUP_MS = 2000,
    FIRST_SETUP_MS = 10000,
    RETRY_MS = 20,
    LAST_CANDIDATE_TRIES = 3,
    TRIES_BEFORE_FAILOVER = 2,
    MIN_STALL_INTERVAL_MS = 250,
    MAX_STALL_INTERVAL_MS = 750,

    /* How long the first round of a search for a pair of ports may last. */
    SEARCH_MS = 4000,
    LAST_CANDIDATE_SEARCH_MS = 15000,
    REVIEW_SEARCH_MS = 1000,

    REVIEW_SETUP_MS = 3000,
    FIRST_REVIEW_DELAY_MS = 1000,
    MAX_REVIEW_PERIOD = 64,
};

static bool has_had_link(const struct link_choice *choice)
{
    return choice->last.transport != NULL;
}

/* Whether the client is there to test one pair of ports. */
static bool is_pair_given(const struct link_choice *choice)
{
    return choice->rails.only.own.nic[0];
}

static bool is_withheld(const struct link_choice *choice, size_t index)
{
    return transport_bit(choice->names[index]) & choice->withheld;
}

/* Whether the candidate at that index is loaded, and links a pair of RDMA ports. */
static bool has_rails(const struct link_choice *choice, size_t index)
{
    const struct transport *transport = choice->candidates[index].transport;
    return transport && transport->list_ports;
}

/* Whether the worker allows tcp. */
static bool allows_tcp(const struct link_choice *choice)
{
    const char *const *name = choice->names;
    while (*name && strcmp(*name, "tcp") != 0)
        name++;
    return *name != NULL;
}

/* Whether the candidate at that index is worth a try. Once there has been a link, ucx is not unless
 * it has worked or tcp is ruled out: it is slow to start and to fail, on the NICs that verbs has.
 */
static bool is_worth_trying(const struct link_choice *choice, size_t index)
{
    const struct candidate *candidate = &choice->candidates[index];
    if (is_withheld(choice, index) || candidate->is_ruled_out)
        return false;
    if (choice->needs_gpu_reads)
        return candidate->transport && candidate->transport->probe_gpu_ring;
    return !has_had_link(choice) || candidate->has_worked ||
           strcmp(choice->names[index], "ucx") != 0 || !allows_tcp(choice) ||
           choice->withheld & transport_bit("tcp");
}

/* The index of the first candidate from `start` on that is worth a try, or that of the NULL. */
static size_t next_worth_trying(const struct link_choice *choice, size_t start)
{
    while (choice->names[start] && !is_worth_trying(choice, start))
        start++;
    return start;
}

/* Whether another transport would be tried if the current one failed. */
static bool has_fallback(const struct link_choice *choice)
{
    return choice->names[next_worth_trying(choice, choice->current + 1)] != NULL;
}

void choice_on_login(struct link_choice *choice, const struct welcome *welcome)
{
    choice->withheld = welcome->withheld_transports;
    choice->lease_ms = welcome->lease_ms;
    if (choice->rails.round != ROUND_NONE)
        rails_stop(&choice->rails);
}

/* Loads the candidate at that index, unless that has been done. */
static int load_candidate(struct link_choice *choice, size_t index, int control,
                          struct muster_error *error)
{
    struct candidate *candidate = &choice->candidates[index];
    if (candidate->transport)
        return 0;
    if (choice->precheck && choice->names[1])
        TRY(choice->precheck(choice->names[index], control, choice->rails.settings, error));
    const struct transport *transport;
    TRY(choice->find(choice->names[index], &transport, error));
    candidate->transport = transport;
    return 0;
}

int choice_load(struct link_choice *choice, int control, struct muster_error *error)
{
    if (is_withheld(choice, choice->current)) {
        choice->missed |= transport_bit(choice->names[choice->current]);
        return FAIL(error, MUSTER_E_UNSUPPORTED, "%s",
                    choice->candidates[choice->current].has_worked
                        ? "the aggregator no longer offers it; name it in --transports"
                        : "not on offer");
    }
    TRY(load_candidate(choice, choice->current, control, error));
    if (choice->needs_gpu_reads && !choice_transport(choice)->probe_gpu_ring)
        return FAIL(error, MUSTER_E_UNSUPPORTED, "it cannot send from GPU memory");
    return 0;
}

int choice_take_ports(struct link_choice *choice, int control, const struct port_list *ports,
                      int64_t now, struct muster_error *error)
{
    struct rails *rails = &choice->rails;
    TRY(rails_list(rails, choice_transport(choice), control, ports, error));
    if (rails_search(rails, has_fallback(choice) ? SEARCH_MS : LAST_CANDIDATE_SEARCH_MS, now))
        return 0;
    if (!has_fallback(choice)) { /* a pair that is unfit is better than none */
        rails_end_rests(rails);
        if (rails_search(rails, LAST_CANDIDATE_SEARCH_MS, now))
            return 0;
    }
    return FAIL(error, MUSTER_E_DISCONNECTED, "%s",
                choice->loss.code ? choice->loss.message : "every pair of RDMA ports has failed");
}

/* Whether the link that is in use, or being made, is like the last that came up. */
static bool is_like_last_link(const struct link_choice *choice)
{
    return has_had_link(choice) && choice->current == choice->last.candidate &&
           (!has_rails(choice, choice->current) ||
            pair_name_equal(&choice->rails.name, &choice->last.pair));
}

/* Whether the current candidate has another try after that failure, perhaps on another pair. */
static bool tries_again(struct link_choice *choice, enum pair_failure how, int code, int64_t now)
{
    choice->tries++;
    if (has_had_link(choice) && now >= choice->give_up_at)
        return false;
    if (!has_rails(choice, choice->current))
        return choice->candidates[choice->current].has_worked && how != PAIR_REJECTED &&
               is_like_last_link(choice) && !is_withheld(choice, choice->current) &&
               choice->tries < TRIES_BEFORE_FAILOVER;
    bool is_pair_at_fault = how != PAIR_REFUSED || code == MUSTER_E_DISCONNECTED;
    return choice->rails.has_pair && is_pair_at_fault && rails_on_failure(&choice->rails, how, now);
}

/* The pause before a candidate that has just failed is tried from the start. */
static int64_t pause_ms(const struct link_choice *choice)
{
    return (int64_t)RETRY_MS * MIN(choice->failures - 1, 10);
}

static void make_current(struct link_choice *choice, size_t index)
{
    choice->current = index;
    choice->tries = 0;
}

/* Before any link has been up: goes on from a candidate whose tries have failed. The last is tried
 * again for a while, if the cause may pass. Returns how long to pause. */
static int64_t go_on_before_first_link(struct link_choice *choice, int code, int64_t now)
{
    choice->failures++;
    bool is_transient =
        (code == MUSTER_E_DISCONNECTED && choice->failures < LAST_CANDIDATE_TRIES) ||
        (code == MUSTER_E_TIMEOUT && now < choice->connect_by);
    if (is_transient && !has_fallback(choice) && !is_pair_given(choice))
        return pause_ms(choice);
    choice->failures = 0;
    choice->has_given_up = !choice->names[choice->current + 1];
    if (!choice->has_given_up)
        make_current(choice, choice->current + 1);
    return 0;
}

/* After a link has been up: goes on from a candidate whose tries have failed, and from the last to
 * the first, for a lease. Returns how long to pause. */
static int64_t go_on_after_first_link(struct link_choice *choice, int64_t now)
{
    if (has_fallback(choice)) {
        make_current(choice, next_worth_trying(choice, choice->current + 1));
        return 0;
    }
    choice->has_given_up = now >= choice->give_up_at;
    size_t first = next_worth_trying(choice, 0);
    make_current(choice, choice->names[first] ? first : choice->last.candidate);
    return pause_ms(choice);
}

int64_t choice_on_failure(struct link_choice *choice, enum pair_failure how,
                          const struct muster_error *cause, int64_t now)
{
    if (is_like_last_link(choice) && !choice->loss.code)
        choice->loss = *cause;
    if (has_had_link(choice) && choice->failures++ == 0)
        choice->give_up_at = now + choice->lease_ms;
    if (tries_again(choice, how, cause->code, now))
        return how >= PAIR_BROKE_IDLE ? pause_ms(choice) : 0;

    rails_stop(&choice->rails);
    struct candidate *candidate = &choice->candidates[choice->current];
    bool may_pass = has_rails(choice, choice->current) &&
                    (cause->code == MUSTER_E_DISCONNECTED || cause->code == MUSTER_E_TIMEOUT);
    candidate->reason = *cause;
    if (how == PAIR_SILENT && cause->code == MUSTER_E_DISCONNECTED && !is_pair_given(choice))
        error_set(&candidate->reason, cause->code,
                  "no pair of RDMA ports works (%s); see `muster doctor`", cause->message);
    candidate->is_ruled_out =
        !has_had_link(choice) && !may_pass && !is_withheld(choice, choice->current);
    return has_had_link(choice) ? go_on_after_first_link(choice, now)
                                : go_on_before_first_link(choice, cause->code, now);
}

/* Rewrites the notes with the reasons of the first `count` candidates, or only of those that have
 * worked. */
static const char *write_notes(struct link_choice *choice, size_t count, bool only_that_worked)
{
    buffer_free(&choice->notes);
    for (size_t i = 0; i < count && choice->names[i]; i++) {
        const struct candidate *candidate = &choice->candidates[i];
        if (candidate->reason.code && (candidate->has_worked || !only_that_worked)) {
            buffer_separate(&choice->notes, "; ");
            buffer_printf(&choice->notes, "%s: %s", choice->names[i], candidate->reason.message);
        }
    }
    return choice->notes.size || choice->notes.failed ? buffer_text(&choice->notes) : "";
}

struct link_text {
    char text[192];
};

/* Describes a link as "tcp" or "verbs (mlx5_0:1 to mlx5_2:1)". */
static struct link_text describe_link(const struct chosen_link *link)
{
    struct link_text out;
    if (link->own_port.nic[0] && link->peer_port.nic[0])
        snprintf(out.text, sizeof out.text, "%s (%s:%d to %s:%d)", link->transport->name,
                 link->own_port.nic, link->own_port.number, link->peer_port.nic,
                 link->peer_port.number);
    else
        snprintf(out.text, sizeof out.text, "%s", link->transport->name);
    return out;
}

/* After a failover, has the next open look for a better link. But a pair that is unfit would pass
 * that look and then hold up the rows again, so each in a row doubles the opens until the next. */
static void plan_review_after_failover(struct link_choice *choice)
{
    bool was_unfit = has_rails(choice, choice->last.candidate) &&
                     rails_is_unfit(&choice->rails, &choice->last.pair);
    choice->unfit_period = was_unfit ? MIN(MAX(2 * choice->unfit_period, 1), MAX_REVIEW_PERIOD) : 0;
    choice->opens_to_skip = MAX(choice->unfit_period, 1) - 1;
    choice->review_from = choice->review_period = 0;
}

bool choice_on_link_up(struct link_choice *choice, const struct link *link, int64_t now,
                       struct muster_error *failover)
{
    struct chosen_link chosen = {choice_transport(choice), choice->current, choice->rails.name,
                                 link->own_port, link->peer_port};
    bool is_failover = choice->loss.code && !is_like_last_link(choice);
    if (is_failover) {
        error_set(failover, choice->loss.code, "from %s to %s: %s",
                  describe_link(&choice->last).text, describe_link(&chosen).text,
                  choice->loss.message);
        choice->failovers++;
        plan_review_after_failover(choice);
    } else if (choice->is_moving && !is_like_last_link(choice)) {
        choice->opens_to_skip = choice->review_period = 0;
    } else if (!has_had_link(choice)) {
        /* The first open often comes at once, and what has just failed would fail again. */
        choice->review_from = now + FIRST_REVIEW_DELAY_MS;
    }
    if (has_rails(choice, choice->current))
        rails_on_link_up(&choice->rails);
    choice->candidates[choice->current] = (struct candidate){chosen.transport, .has_worked = true};
    write_notes(choice, choice->current, false);
    choice->last = chosen;
    choice->loss.code = 0;
    choice->is_moving = false;
    return is_failover;
}

int64_t choice_setup_limit_ms(const struct link_choice *choice, int64_t now)
{
    if (choice->is_moving && choice->current < choice->last.candidate)
        return MIN(choice->lease_ms / 3, REVIEW_SETUP_MS);
    if (has_had_link(choice))
        return choice->lease_ms / 3;
    /* Each try at a first link gets longer, so that a transport that is slow to start still does.
     */
    return MIN(MAX(choice->connect_by - now, MIN_SETUP_MS),
               (int64_t)FIRST_SETUP_MS * (choice->failures + 1));
}

int64_t choice_stall_interval_ms(const struct link_choice *choice)
{
    if (!has_rails(choice, choice->current) && !has_fallback(choice))
        return 0;
    int64_t interval_ms =
        MIN(MAX(choice->lease_ms / 20, MIN_STALL_INTERVAL_MS), MAX_STALL_INTERVAL_MS);
    bool has_broken = choice->rails.has_pair ? choice->rails.breaks > 0 : choice->tries > 0;
    return has_broken ? 2 * interval_ms : interval_ms;
}

/* Chooses the first candidate from `start` on that may give a better link than the one in use. */
static enum review review_candidates(struct link_choice *choice, size_t start, int control)
{
    for (size_t i = next_worth_trying(choice, start); i <= choice->current && choice->names[i];
         i = next_worth_trying(choice, i + 1)) {
        struct candidate *candidate = &choice->candidates[i];
        candidate->is_ruled_out = load_candidate(choice, i, control, &candidate->reason) != 0;
        if (has_rails(choice, i))
            return REVIEW_NEEDS_PORTS;
        if (!candidate->is_ruled_out && i < choice->current) {
            rails_stop(&choice->rails); /* or the new link would be asked for on that pair */
            make_current(choice, i);
            choice->is_moving = true;
            return REVIEW_REPLACE;
        }
    }
    return REVIEW_KEEP;
}

enum review choice_on_open(struct link_choice *choice, int control, int64_t now)
{
    if (now < choice->review_from)
        return REVIEW_KEEP;
    if (choice->opens_to_skip) {
        choice->opens_to_skip--;
        return REVIEW_KEEP;
    }
    choice->review_period = MIN(2 * MAX(choice->review_period, 1), MAX_REVIEW_PERIOD);
    choice->opens_to_skip = choice->review_period - 1;
    return review_candidates(choice, 0, control);
}

bool choice_review_ports(struct link_choice *choice, int control, const struct port_list *ports,
                         int64_t now)
{
    size_t index = 0;
    while (index < choice->current && !has_rails(choice, index))
        index++;
    if (!has_rails(choice, index) || !is_worth_trying(choice, index))
        return false;
    struct rails *rails = &choice->rails;
    if (rails_list(rails, choice->candidates[index].transport, control, ports, NULL) == 0) {
        rails_end_rests(rails);
        choice->is_moving = rails_search_better(rails, false, REVIEW_SEARCH_MS, now);
    }
    if (!choice->is_moving)
        return review_candidates(choice, index + 1, control) == REVIEW_REPLACE;
    make_current(choice, index);
    return true;
}

bool choice_set_gpu(struct link_choice *choice, const char *pci_address, int64_t now)
{
    struct rails *rails = &choice->rails;
    rails_set_gpu(rails, pci_address);
    if (!rails->has_pair || !has_rails(choice, choice->current))
        return false;
    if (rails->round != ROUND_NONE) {
        rails_stop(rails); /* and search again, in the new order */
        return true;
    }
    choice->is_moving = rails_search_better(rails, true, SEARCH_MS, now);
    return choice->is_moving;
}

/* Why a worker that has lost its link did not go on over tcp, to follow the reasons for that. */
static const char *explain_no_tcp(const struct link_choice *choice)
{
    if (choice->needs_gpu_reads)
        return ". MUSTER_GPUDIRECT=require rules out going on over tcp";
    if (!allows_tcp(choice))
        return ". Add tcp to MUSTER_TRANSPORT to go on over that";
    if (choice->withheld & transport_bit("tcp"))
        return ". Add tcp to the aggregator's --transports to go on over that";
    return "";
}

int choice_explain(struct link_choice *choice, struct muster_error *error)
{
    const char *notes = write_notes(choice, TRANSPORT_COUNT, has_had_link(choice));
    if (choice->loss.code && !strstr(notes, choice->loss.message))
        return FAIL(error, MUSTER_E_DISCONNECTED, "the link failed (%s), and no other works (%s)%s",
                    choice->loss.message, notes, explain_no_tcp(choice));
    if (has_had_link(choice))
        return FAIL(error, MUSTER_E_DISCONNECTED, "%s%s", notes, explain_no_tcp(choice));
    if (!choice->missed || choice->candidates[choice->current].reason.code == MUSTER_E_SYSTEM)
        return FAIL(error, MUSTER_E_UNSUPPORTED, "no transport works (%s)", notes);
    return FAIL(error, MUSTER_E_UNSUPPORTED,
                "no transport works: the aggregator offers %s. Unset MUSTER_TRANSPORT on every "
                "rank, or name another in the --transports of `muster serve` or `muster run`%s "
                "(%s)",
                transport_set_text(ALL_TRANSPORTS & ~choice->withheld).text,
                choice->missed == transport_bit("ucx")
                    ? ", as ucx needs where there is no RDMA fabric"
                    : "",
                notes);
}

void choice_free(struct link_choice *choice)
{
    buffer_free(&choice->notes);
    rails_free(&choice->rails);
}
