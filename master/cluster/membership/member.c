#include "master/cluster/membership/member.h"

#include <assert.h>
#include <math.h>

#include "kernels/numbers.h"

enum { LOSSES_TO_QUARANTINE = 3, FIRST_QUARANTINE_S = 60, MAX_DOUBLINGS = 6 };

bool member_keeps_failing(const struct member *member) {
    return member->n_losses >= LOSSES_TO_QUARANTINE;
}

bool member_may_return(const struct member *member, double deadline) {
    return member->state == MEMBER_ABSENT ||
           (member->state == MEMBER_QUARANTINED && member->excluded_until < deadline);
}

static bool has_device(const struct member *member) {
    return member->state != MEMBER_ABSENT && member->state != MEMBER_QUARANTINED;
}

static void start_quarantine(struct member *member, double now) {
    const int n_doublings = (int)min_size(member->n_quarantines++, MAX_DOUBLINGS);
    member->excluded_until = now + ldexp(FIRST_QUARANTINE_S, n_doublings);
}

static enum member_state after_quarantine(enum member_state state) {
    return state == MEMBER_SUSPECT       ? MEMBER_RETURNING
           : state == MEMBER_QUARANTINED ? MEMBER_ABSENT
                                         : state;
}

static enum member_state next_state(struct member *member, enum member_event event, double now) {
    const enum member_state state = member->state;
    switch (event) {
    case MEMBER_LOST:
        assert(has_device(member));
        member->n_losses++;
        if (member_keeps_failing(member))
            start_quarantine(member, now);
        return member_keeps_failing(member) || state == MEMBER_SUSPECT ? MEMBER_QUARANTINED
                                                                       : MEMBER_ABSENT;
    case MEMBER_BROKE:
        member->nan_units = (struct range){0};
        return MEMBER_RETIRED;
    case MEMBER_GAVE_NAN:
        start_quarantine(member, now);
        return has_device(member) ? MEMBER_SUSPECT : MEMBER_QUARANTINED;
    case MEMBER_NAN_EXPLAINED:
        assert(member->n_quarantines > 0);
        member->n_quarantines--;
        member->nan_units = (struct range){0};
        return after_quarantine(state);
    case MEMBER_NEEDED:
        if (!member_keeps_failing(member))
            return state;
        member->n_losses = 1;
        return after_quarantine(state);
    case MEMBER_TICK:
        return now >= member->excluded_until ? after_quarantine(state) : state;
    case MEMBER_RECONNECTED:
        assert(state == MEMBER_ABSENT);
        return MEMBER_RETURNING;
    case MEMBER_ADMITTED:
        assert(state == MEMBER_RETURNING);
        member->nan_units = (struct range){0};
        return MEMBER_ACTIVE;
    case MEMBER_PROGRESSED:
    case MEMBER_RESTED:
        if (state == MEMBER_ACTIVE) {
            member->n_losses = 0;
            member->n_quarantines = event == MEMBER_RESTED ? member->n_quarantines : 0;
        }
        return state;
    }
    return state;
}

void member_handle(struct member *member, enum member_event event, double now) {
    if (member->state != MEMBER_RETIRED)
        member->state = next_state(member, event, now);
}
