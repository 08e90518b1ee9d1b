package prom

import (
	"context"
	"fmt"
)

const (
	killStep = 60
	// leastTimestamp tells a time from a restart count.
	leastTimestamp = 1e9
)

// kill is the last OOM kill of a run, with the greater of the request and the
// peak before it.
type kill struct{ at, bytes int64 }

// killFinder reads OOM kills from the series of kube-state-metrics. Those say how
// a container last ended, for as long as its pod lives, so a kill is a change.
type killFinder struct {
	*Client
	start    int64
	previous map[containerKey]float64 // the mark of each container as the day before ended
	split    [2]splitter
}

func (k *killFinder) find(ctx context.Context, p part, interval int64, runs map[containerKey]*run) error {
	killed := func(p part) string {
		return fmt.Sprintf("max by (pod,container) (%s == 1)",
			k.state("", p, `__name__=~"kube_pod_container_status_(last_)?terminated_reason"`, `reason="OOMKilled"`))
	}
	relevant := false
	err := k.stepped(ctx, &k.split[0], p, killStep, killed, func(s *series) { relevant = relevant || runs[stateKey(s)] != nil })
	if err != nil || !relevant {
		return err
	}

	// The mark is the time of the kill if the exporter is recent enough to give
	// it, and else the restart count.
	marks := func(p part) string {
		return fmt.Sprintf("(max by (pod,container) (%s) or max by (pod,container) (%s) or %s) and %[3]s",
			k.state("kube_pod_container_status_last_terminated_timestamp", p), k.state("kube_pod_container_status_restarts_total", p), killed(p))
	}
	latest := map[containerKey]float64{}
	err = k.stepped(ctx, &k.split[1], p, killStep, marks, func(s *series) {
		key := stateKey(s)
		for _, pt := range s.Points {
			before, known := latest[key]
			if !known {
				before, known = k.previous[key]
			}
			latest[key] = pt.value
			at := pt.at
			if pt.value > leastTimestamp {
				at = min(int64(pt.value), pt.at)
			}
			// A mark that is there as the history begins is of an earlier kill.
			if r := runs[key]; r != nil && (!known || before != pt.value) && at > k.start+killStep && at > p.from-killStep {
				r.kill.at = max(at, p.from+1)
			}
		}
	})
	k.previous = latest
	for key, r := range runs {
		if err == nil && r.kill.at > 0 {
			r.kill.bytes, err = k.sizeAt(ctx, p, key, r.kill.at, interval)
		}
	}
	return err
}

func stateKey(s *series) containerKey { return containerKey{s.Labels["pod"], s.Labels["container"]} }

// sizeAt leaves out what came after the kill, which the kill itself may have raised.
func (k *killFinder) sizeAt(ctx context.Context, p part, key containerKey, at, interval int64) (bytes int64, err error) {
	keep := func(s *series) { bytes = max(bytes, wholeBytes(s.Points[0].value)) }
	request := k.state("kube_pod_container_resource_requests", p, `resource="memory"`, equals("pod", key.pod), equals("container", key.container))
	if err := k.query(ctx, fmt.Sprintf("min(min_over_time(%s[5m]))", request), 0, at, 0, keep); err != nil {
		return 0, err
	}
	p.from, p.to = at/interval*interval-1, at
	err = k.instant(ctx, &splitter{}, p, func(p part) string {
		return k.peaks(p, p.to-p.from, equals(k.PodLabel, key.pod), equals(k.ContainerLabel, key.container))
	}, keep)
	return bytes, err
}
