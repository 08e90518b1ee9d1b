package prom

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/plumb-vpa/plumb/recommender/usage"
)

const (
	day = 86400

	// LiveLead is how long before a history's end its CPU samples stop, in seconds.
	// The first live sample is up to that old.
	LiveLead = 60

	// shortestPeakStep bounds the points for very short memory windows.
	shortestPeakStep = 300
	// probeSpan is the time over which the scrape interval is measured.
	probeSpan = 1200
	// longestLookback holds two scrapes that are five minutes apart.
	longestLookback = 750
)

// cpuSteps are the seconds between CPU points, by their age in half-lives. A point
// is a spot reading, as a live sample is: an average would flatten the peaks.
// Old points weigh little, so they can be few. The odd second keeps a step from
// locking on to a periodic job.
var cpuSteps = [...]int64{121, 241, 481, 961}

// Request asks for the history of some targets in one namespace.
type Request struct {
	Cluster
	Start, End int64
	// Resolution caps the step between CPU points. Round is the time between live
	// samples, by which the points are weighted.
	Resolution, Round time.Duration
	// Defaults and Own are the rules in force: Own by subject, then by container
	// name or "*", where they differ.
	Defaults usage.Rules
	Own      []map[string]usage.Rules
}

// Result is the history of each subject, by container.
type Result struct {
	Histories []map[string]*usage.History
	// Gap says what is missing and why, or is empty.
	Gap string
}

// loader works through a request one day at a time, and keeps nothing of a day
// but what it has added to the histories.
type loader struct {
	*attributor
	request *Request
	// CPU arrives by series and memory by time, so they meet only at the end.
	histories [2][]map[string]*usage.History
	peakStep  int64
	lookback  int64 // of a CPU point: enough for two scrapes
	kills     killFinder
	split     struct{ peaks, probe, cpu, trend splitter }
}

// run is one container of one pod within one day.
type run struct {
	peaks       map[int64]int64 // by the start of their step
	first, last int64           // of its CPU points
	kill        kill
}

// History loads all that a request asks for, or fails.
func (c *Client) History(ctx context.Context, request *Request) (Result, error) {
	l := &loader{attributor: newAttributor(c, &request.Cluster), request: request, peakStep: request.peakStep(), lookback: longestLookback}
	l.kills = killFinder{Client: c, start: request.Start}
	for r := range l.histories {
		for range request.Subjects {
			l.histories[r] = append(l.histories[r], map[string]*usage.History{})
		}
	}
	found := false
	// A part is (from, to], and a window begins on its second: hence the -1.
	for from := request.Start - 1; from < request.End; {
		p := part{namespace: request.Namespace, from: from, to: min(((from+1)/day+1)*day-1, request.End)}
		runs, err := l.readPeaks(ctx, p)
		if err == nil && len(runs) > 0 {
			found, err = true, l.loadDay(ctx, p, runs)
		}
		if err != nil {
			return Result{}, err
		}
		from = p.to
	}

	result := Result{Histories: l.histories[usage.Memory], Gap: l.gap}
	for subject, byName := range l.histories[usage.CPU] {
		for name, cpu := range byName {
			cpu.Trend = usage.Trend{} // it needs the order of time, so readTrend has fed the other one
			l.history(usage.Memory, subject, name).Merge(cpu)
		}
	}
	if !found {
		result.Gap = c.emptyAdvice(c.peaks(part{namespace: request.Namespace}, day))
	}
	return result, nil
}

// peakStep returns a step that no window's edge falls within.
func (r *Request) peakStep() int64 {
	step := int64(day)
	divide := func(interval int64) {
		for interval != 0 {
			step, interval = interval, step%interval
		}
	}
	divide(r.Defaults.Interval)
	for _, own := range r.Own {
		for _, rules := range own {
			divide(rules.Interval)
		}
	}
	return max(step, shortestPeakStep)
}

func (l *loader) history(r usage.Resource, subject int, container string) *usage.History {
	histories := l.histories[r][subject]
	if histories[container] == nil {
		rules := l.request.Defaults
		for _, name := range []string{"*", container} {
			if own, ok := l.request.Own[subject][name]; ok {
				rules = own
			}
		}
		rules.Aligned = true
		histories[container] = usage.New(&rules)
	}
	return histories[container]
}

func (l *loader) readPeaks(ctx context.Context, whole part) (map[containerKey]*run, error) {
	runs := map[containerKey]*run{}
	for p := whole; p.from < whole.to; p.from = p.to {
		start := p.from + 1
		p.to = min((start/l.peakStep+1)*l.peakStep-1, whole.to)
		query := func(p part) string { return l.peaks(p, p.to-p.from) }
		err := l.instant(ctx, &l.split.peaks, p, query, func(s *series) {
			key := l.keyOf(s)
			if key.pod == "" {
				return
			}
			if runs[key] == nil {
				runs[key] = &run{peaks: map[int64]int64{}}
			}
			runs[key].peaks[start] = max(runs[key].peaks[start], wholeBytes(s.Points[0].value))
		})
		if err != nil {
			return nil, err
		}
	}
	return runs, nil
}

func (l *loader) loadDay(ctx context.Context, p part, runs map[containerKey]*run) error {
	pods := map[string]bool{}
	for key := range runs {
		pods[key.pod] = true
	}
	subjects, err := l.attribute(ctx, p, pods)
	if err != nil {
		return err
	}
	maps.DeleteFunc(runs, func(key containerKey, _ *run) bool { return len(subjects[key.pod]) == 0 })
	if len(runs) == 0 {
		return nil
	}
	if err := l.readCPU(ctx, p, runs, subjects); err != nil {
		return err
	}
	if err := l.readTrend(ctx, p, subjects); err != nil {
		return err
	}
	if err := l.kills.find(ctx, p, l.request.Defaults.Interval, runs); err != nil {
		return err
	}
	l.replay(runs, subjects)
	return nil
}

func (l *loader) readCPU(ctx context.Context, p part, runs map[containerKey]*run, subjects map[string][]int) error {
	// A long lookback would let a finished pod repeat its last reading.
	probe, scrapes := p, 0.0
	probe.from = p.to
	err := l.instant(ctx, &l.split.probe, probe, func(p part) string {
		return fmt.Sprintf("max(count_over_time(%s[%ds]))", l.usage(l.CPUMetric, p), probeSpan)
	}, func(s *series) { scrapes = max(scrapes, s.Points[0].value) })
	if err != nil {
		return err
	}
	if scrapes > 0 {
		l.lookback = min(max(int64(2.5*probeSpan/scrapes), 60), longestLookback)
	}

	age := float64(l.request.End-p.to) / l.request.Defaults.Layouts[usage.CPU].HalfLife().Seconds()
	step := min(cpuSteps[int(min(age, float64(len(cpuSteps)-1)))], int64(l.request.Resolution.Seconds()))
	weight := float64(step) / l.request.Round.Seconds()
	p.to = min(p.to, l.request.End-LiveLead)
	query := func(p part) string { return l.perContainer(p, "irate(%s[%ds])", l.usage(l.CPUMetric, p), l.lookback) }
	return l.stepped(ctx, &l.split.cpu, p, step, query, func(s *series) {
		key := l.keyOf(s)
		r := runs[key]
		if r == nil {
			return
		}
		r.first, r.last = cmp.Or(r.first, s.Points[0].at), s.Points[len(s.Points)-1].at
		for _, subject := range subjects[key.pod] {
			history, replica := l.history(usage.CPU, subject, key.container), usage.Replica{}
			for _, pt := range s.Points {
				history.AddCPU(&replica, millicores(pt.value), pt.at, weight)
			}
		}
	})
}

// replay lets the day's pods come and go in order, so that they share replica
// slots as they would have under live sampling.
func (l *loader) replay(runs map[containerKey]*run, subjects map[string][]int) {
	type action struct {
		at    int64
		order int // at one time: kills, then peaks, then departures
		do    func()
	}
	var actions []action
	for key, r := range runs {
		for _, subject := range subjects[key.pod] {
			history, replica := l.history(usage.Memory, subject, key.container), &usage.Replica{}
			leaves := r.last - l.lookback
			for start, bytes := range r.peaks {
				at := min(max(start, r.first), start+l.peakStep-1)
				leaves = max(leaves, at)
				if k := r.kill; k.at >= start && k.at < (start/l.peakStep+1)*l.peakStep {
					actions = append(actions, action{at, 0, func() { history.AddKill(replica, k.bytes, k.at) }})
				}
				actions = append(actions, action{at, 1, func() {
					history.AddMemory(replica, bytes, at)
					if r.first == 0 { // too brief for a CPU point, and so to overlap another
						history.Release(replica)
					}
				}})
			}
			actions = append(actions, action{leaves, 2, func() { history.Release(replica) }})
		}
	}
	slices.SortFunc(actions, func(a, b action) int { return cmp.Or(cmp.Compare(a.at, b.at), a.order-b.order) })
	for _, a := range actions {
		a.do()
	}
}
