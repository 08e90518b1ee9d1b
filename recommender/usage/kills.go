package usage

import (
	"slices"

	"github.com/plumb-vpa/plumb/histogram"
)

const (
	// liftIntervals is how many memory windows a lift lasts: as long as a single
	// replica's peak holds up the 90th percentile at the default half-life.
	liftIntervals = 3

	// maxLifts bounds the lifts of each cause, and with them the checkpoint.
	maxLifts = 4
)

// Lift is a floor under the memory target, before the margin, that does not
// depend on how many replicas there are.
type Lift struct {
	Bytes int64 `json:"bytes"`
	At    int64 `json:"at"`
	// Held marks a floor taken from a published target whose peak no checkpoint
	// recorded. Other lifts come from kills.
	Held bool `json:"held,omitzero"`
}

// AddKill records an OOM kill or an eviction, given the request (for an eviction,
// the usage) at that time. It returns the memory that the replica is taken to
// need, or zero for a kill from before Resume or more than a window old.
func (h *History) AddKill(r *Replica, bytes, at int64) int64 {
	if at <= max(h.killsThrough, h.Seen-h.Rules.Interval) || at >= histogram.MaxTime {
		return 0
	}
	h.LastKill = max(h.LastKill, at)
	// Earlier bumps are left out, so that repeated kills do not compound.
	used := max(bytes, r.used)
	needed := min(max(used+h.Rules.MinBump, Scale(used, h.Rules.BumpRatio)), MaxAmount)
	if needed > 0 {
		h.raise(r, needed, at)
	}
	if used > 0 { // no sample may have shown it, and the trend outlasts the lift
		h.Trend.addMemory(min(used, MaxAmount), at)
	}
	if needed > used {
		h.AddLift(Lift{Bytes: needed, At: at})
	}
	return needed
}

// AddLift records a lift, and drops those that it makes pointless.
func (h *History) AddLift(lift Lift) {
	covers := func(a, b Lift) bool { return a.Held == b.Held && a.Bytes >= b.Bytes && a.At >= b.At }
	if slices.ContainsFunc(h.Lifts, func(old Lift) bool { return covers(old, lift) }) {
		return
	}
	h.Lifts = slices.DeleteFunc(h.Lifts, func(old Lift) bool { return covers(lift, old) || h.LiftEnd(old) <= h.Seen })
	count, last := 0, 0
	for i, old := range h.Lifts {
		if old.Held == lift.Held {
			count, last = count+1, i
		}
	}
	if count < maxLifts {
		h.Lifts = append(h.Lifts, lift)
		return
	}
	// Folding two into one errs on the high side.
	h.Lifts[last].Bytes, h.Lifts[last].At = max(h.Lifts[last].Bytes, lift.Bytes), max(h.Lifts[last].At, lift.At)
}

// LiftEnd returns the time of the first sample that ends a lift. The clock alone
// ends none, so an idle workload keeps its numbers.
func (h *History) LiftEnd(lift Lift) int64 { return lift.At + liftIntervals*h.Rules.Interval }

// HighestLift returns the highest lift in force of one cause, or the zero Lift.
func (h *History) HighestLift(held bool) Lift {
	var highest Lift
	for _, lift := range h.Lifts {
		if lift.Held == held && lift.Bytes > highest.Bytes && h.Seen < h.LiftEnd(lift) {
			highest = lift
		}
	}
	return highest
}

func (h *History) coverKills(other *History) {
	h.LastKill = max(h.LastKill, other.LastKill)
	for _, lift := range other.Lifts {
		h.AddLift(lift)
	}
}
