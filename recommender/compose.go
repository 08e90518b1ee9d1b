package recommender

import (
	"fmt"
	"slices"

	"github.com/plumb-vpa/plumb/recommender/estimate"
	"github.com/plumb-vpa/plumb/recommender/status"
	"github.com/plumb-vpa/plumb/recommender/usage"
	"github.com/plumb-vpa/plumb/vpa"
)

// findings are what the estimates of one VPA call for beside numbers.
type findings struct {
	starved string // a container that its cap keeps below what a kill calls for
	// unmeasured is a running container that lacks usage of a resource.
	unmeasured string
	resource   usage.Resource
}

// compose returns the status that a VPA should have, valid until the next call.
// It also notes which checkpoints must be saved before that is published.
func (r *Recommender) compose(t *tracker, now int64) *vpa.Status {
	published, wanted := &t.vpa.Status, &r.wanted
	*wanted = vpa.Status{Containers: wanted.Containers[:0], Conditions: wanted.Conditions[:0], Generation: t.vpa.Generation}
	r.message = r.message[:0]

	var found findings
	if t.stage == ready && t.fetch == nil && t.vpa.Invalid == nil {
		found = r.recommend(t, now)
	} else {
		wanted.Containers = append(wanted.Containers, published.Containers...)
		for _, c := range t.containers {
			wanted.Containers = slices.DeleteFunc(wanted.Containers, func(entry vpa.Recommendation) bool { return c.dropped && entry.Name == c.name })
		}
	}
	r.addConditions(t, found, now)
	wanted.Sort()
	return wanted
}

// listed reports whether a container belongs in the status. While no pod runs,
// the list stays as it is.
func (t *tracker) listed(c *container) bool {
	published := &t.vpa.Status
	idle := !t.running && (len(published.Containers) == 0 || published.Container(c.name).Has != [2]bool{})
	return c.present || idle && (!c.dropped || !c.history.Empty())
}

func (r *Recommender) recommend(t *tracker, now int64) (found findings) {
	if !t.running {
		for _, entry := range t.vpa.Status.Containers {
			r.container(t, entry.Name)
		}
	}
	sharing := 0 // upstream does not see native sidecars, so they take no share
	for _, c := range t.containers {
		if t.listed(c) && !c.sidecar && !t.vpa.Policy(c.name).Off {
			sharing++
		}
	}
	for _, c := range t.containers {
		policy, old := t.vpa.Policy(c.name), t.vpa.Status.Container(c.name)
		results := r.estimate(c, r.Defaults.LimitsFor(t.vpa, c.name, sharing), old, now)
		if policy.Off || !t.listed(c) {
			continue
		}
		entry := vpa.Recommendation{Name: c.name}
		for _, resource := range usage.Resources {
			result := &results[resource]
			if !policy.Controlled[resource] {
				continue
			}
			if result.Cause == estimate.NoData {
				if c.present && t.running && found.unmeasured == "" {
					found.unmeasured, found.resource = c.name, resource
				}
				if c.dropped || !old.Has[resource] {
					continue
				}
				result.Numbers = old.Numbers[resource] // unknown is not zero
			}
			if result.Starved {
				found.starved = c.name
			}
			r.describe(&entry, resource, result.Cause, t.tuning.Params)
			entry.Has[resource], entry.Numbers[resource] = true, result.Numbers
		}
		if entry.Has != [2]bool{} {
			r.wanted.Containers = append(r.wanted.Containers, entry)
		}
	}
	if t.tuning.Fallback != "" && len(r.message) > 0 {
		r.message = append(append(r.message, "; "...), t.tuning.Fallback...)
	}
	return found
}

func (r *Recommender) estimate(c *container, limits estimate.Limits, published vpa.Recommendation, now int64) (results [2]estimate.Result) {
	params := c.tracker.tuning.Params
	for _, resource := range usage.Resources {
		results[resource] = r.estimator.Estimate(c.history, resource, params, &limits)
	}
	memory := &results[usage.Memory]
	if c.unverified && memory.Cause != estimate.NoData {
		c.unverified = false
		if before := published.Numbers[usage.Memory].Uncapped; before > memory.Uncapped {
			c.history.AddLift(usage.Lift{Bytes: params.WithoutMargin(min(before, usage.MaxAmount)), At: c.history.Seen, Held: true})
			c.changed(status.Raise, now)
			*memory = r.estimator.Estimate(c.history, usage.Memory, params, &limits)
		}
	}
	if memory.WithMargin > c.savedPeak || !c.handle.Exists() && c.triedAt == 0 && !c.history.Empty() {
		c.changed(status.Raise, now)
	}
	c.savedPeak = memory.WithMargin // or soon will be, since the save is now due
	return results
}

// describe adds to the message of RecommendationProvided what decided one number.
func (r *Recommender) describe(entry *vpa.Recommendation, resource usage.Resource, cause estimate.Cause, params *estimate.Params) {
	switch {
	case entry.Has != [2]bool{}:
		r.message = append(r.message, ", "...)
	case len(r.message) > 0:
		r.message = append(r.message, "; "...)
		fallthrough
	default:
		r.message = append(append(r.message, entry.Name...), ": "...)
	}
	r.message = status.AppendCause(r.message, resource, cause, params)
}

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
