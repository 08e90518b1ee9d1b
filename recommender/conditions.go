package recommender

import (
	"fmt"
	"slices"

	"github.com/plumb-vpa/plumb/recommender/status"
	"github.com/plumb-vpa/plumb/recommender/usage"
	"github.com/plumb-vpa/plumb/vpa"
)

// addConditions completes the status that compose is making.
func (r *Recommender) addConditions(t *tracker, found findings, now int64) {
	published, wanted := &t.vpa.Status, &r.wanted
	add := func(condition vpa.Condition) {
		if condition.Type != "" {
			wanted.Conditions = append(wanted.Conditions, condition)
		}
	}
	for _, condition := range published.Conditions {
		if !status.Managed(condition.Type) {
			add(condition)
		}
	}

	lack := r.lack(t, found, now)
	add(lack)
	switch provided := published.Condition(status.RecommendationProvided); {
	case len(wanted.Containers) == 0:
		add(status.False(status.RecommendationProvided, lack.Reason, lack.Message))
	case provided.Holds() && provided.Message == "" && slices.ContainsFunc(t.containers, t.awaitsVerification):
		add(provided) // the empty message tells the next process too that the numbers are upstream's
	case provided.Holds() && (len(r.message) == 0 || provided.Message == string(r.message)):
		add(provided)
	default:
		add(status.True(status.RecommendationProvided, "", string(r.message)))
	}

	if t.vpa.Invalid != nil {
		add(status.True(status.ConfigUnsupported, "InvalidSpec", "The spec cannot be followed: "+t.vpa.Invalid.Error()+"."))
	} else if t.missing != "" {
		add(status.True(status.ConfigUnsupported, "TargetMissing", t.missing))
	}
	if t.tuning.Problems != "" {
		add(status.True(status.InvalidAnnotation, "Ignored", t.tuning.Problems))
	}
	if found.starved != "" {
		add(status.True(status.CapTooLow, "OOMKilled", fmt.Sprintf(
			"Container %s ran out of memory, and maxAllowed is too low for the target to rise far enough. Raise maxAllowed.", found.starved)))
	}
	if t.fetch == nil && now < t.gapUntil {
		add(t.gap)
	}
	add(t.blocked)
	add(t.scaled)
	add(r.checkpointProblem(t, now))
}

func (t *tracker) awaitsVerification(c *container) bool {
	return c.unverified && t.listed(c) && t.vpa.Status.Container(c.name).Has[usage.Memory]
}

// lack returns the condition that says why there is no fresh data, if there is none.
func (r *Recommender) lack(t *tracker, found findings, now int64) vpa.Condition {
	// With numbers in place, one silent round is not worth a write to every VPA.
	first := len(r.wanted.Containers) == 0 && found.unmeasured != ""
	switch {
	case t.fetch != nil:
		return t.fetch.condition
	case t.waiting != "":
		return status.True(status.UsageUnavailable, "TargetUnresolved", t.waiting)
	case len(t.pods) == 0:
		return status.True(status.NoPodsMatched, status.NoPodsMatched, "The target has no pods.")
	case (first || t.missed > 1) && r.usageFailing:
		return status.True(status.UsageUnavailable, "SourceFailing", "The source of live usage is failing. The recommender's log has the error.")
	case first || t.missed > 1:
		return status.True(status.UsageUnavailable, "NoSamples", "The source of live usage reports nothing for the running pods.")
	case found.unmeasured != "" && slices.ContainsFunc(t.pods, func(p *pod) bool { return p.expectsUsage(now) && p.Container(found.unmeasured) >= 0 }):
		return status.True(status.UsageUnavailable, "NoSamples", fmt.Sprintf("No %s usage is reported for container %s.", found.resource, found.unmeasured))
	}
	return vpa.Condition{}
}

var notSaved = status.True(status.CheckpointProblem, status.NotSaved,
	"The peak behind this recommendation could not be saved yet. The recommender's log has the error.")

func (r *Recommender) checkpointProblem(t *tracker, now int64) (condition vpa.Condition) {
	for _, c := range t.containers {
		switch {
		case c.saveFailed || c.unverified && t.vpa.Status.Condition(status.CheckpointProblem).Reason == status.NotSaved:
			return notSaved
		case c.foreign:
			condition = status.True(status.CheckpointProblem, "UnknownVersion", fmt.Sprintf(
				"Checkpoint %s is left alone, so the history of container %s is not saved: %s. Delete it, or run a recommender that reads it.", c.handle.Name, c.name, c.problem))
		case now < c.problemUntil && condition.Type == "":
			condition = status.True(status.CheckpointProblem, "Damaged", fmt.Sprintf(
				"Checkpoint %s of container %s was damaged, and only its sound parts were loaded: %s.", c.handle.Name, c.name, c.problem))
		}
	}
	return condition
}
