package recommender

import (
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
	if t.complete() && t.vpa.Invalid == nil {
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
