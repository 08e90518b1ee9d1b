//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"

	"github.com/plumb-vpa/plumb/e2e/cluster"
)

const checkpointRequests = "verticalpodautoscalercheckpoints"

// spike has a pod use some MiB until the VPA covers that, and then 687Mi again.
func (w *world) spike(vpa string, pod cluster.Object, used int64) {
	w.t.Helper()
	w.Use(cluster.Steady(300, used*mi), pod)
	w.expect(vpa, covers(used))
	w.Use(cluster.Steady(300, 687*mi), pod)
}

func TestAPeakIsSavedAtOnceAndCountedOnce(t *testing.T) {
	w := newWorld(t)
	web, _ := w.web(3, cluster.Shape{})
	p := w.plumb()
	w.expect("web", isUsual)
	first := w.checkpoints()[0]
	if first.Name != "web-app" || len(first.Status.MemoryHistogram.BucketWeights) != 1 {
		t.Fatalf("the first checkpoint is %+v", first)
	}
	w.spike("web", web.Pods[0], 3000)
	for range 3 {
		p.Kill()
		p = w.plumb()
		w.keep("web", covers(3000))
		w.spike("web", web.Pods[0], 3000)
	}
	weight := func(h vpav1.HistogramCheckpoint) float64 {
		return h.TotalWeight * math.Exp2(h.ReferenceTimestamp.Sub(first.CreationTimestamp.Time).Hours()/24)
	}
	if last := w.checkpoints()[0].Status.MemoryHistogram; math.Abs(weight(last)/weight(first.Status.MemoryHistogram)-1) > 1e-6 {
		t.Errorf("the peaks weighed %v, and now %v", first.Status.MemoryHistogram, last)
	}
}

func TestARaiseSurvivesEvenIfItsCheckpointFails(t *testing.T) {
	w := newWorld(t)
	web, _ := w.web(1, cluster.Shape{})
	p := w.plumb()
	w.expect("web", isUsual)
	w.proxy.Fault(cluster.Writes+".*"+checkpointRequests, cluster.Hang)
	w.spike("web", web.Pods[0], 3000)
	w.expect("web", says("CheckpointProblem", "could not be saved"))
	p.Kill()
	w.proxy.Heal()
	p = w.plumb()
	w.keep("web", covers(3000))
	w.expect("web", lacks("CheckpointProblem"), says("RecommendationProvided", "held"))
	p.Kill()
	w.plumb()
	w.keep("web", covers(3000))
}

func TestHistorySurvivesItsTarget(t *testing.T) {
	w := newWorld(t)
	db := w.Custom(postgres, "db", nil, "instances: 1", "app=db")
	w.Pod("db-1", db, shape("app=db", 687))
	w.NewVPA("db", db, "")
	web, _ := w.web(1, cluster.Shape{})
	w.upstreamCheckpoint("db", "app", 4000*mi, time.Now())
	w.upstreamCheckpoint("web", "app", 4000*mi, time.Now())
	w.proxy.Fault("/scale", http.StatusServiceUnavailable)
	w.plumb()
	w.expect("db", covers(4000))
	w.keep("db", covers(4000))
	w.proxy.Heal()
	w.keep("db", covers(4000))

	w.Delete(web.Object, web.Direct, web.Pods[0])
	w.expect("web", covers(4000), says("ConfigUnsupported", "does not exist"), says("NoPodsMatched", ""))
	w.Workload("Deployment", "web", nil, 1, cluster.Shape{})
	w.expect("web", lacks("ConfigUnsupported"), lacks("NoPodsMatched"))
	w.keep("web", covers(4000))
}

func TestCheckpointNamesNeverCollide(t *testing.T) {
	w := newWorld(t)
	long := strings.Repeat("x", 235) + "." + strings.Repeat("y", 17)
	cases := []struct {
		vpa, container string
		used           int64
	}{{"a-b", "c", 1000}, {"a", "b-c", 3000}, {long, "c", 2000}}
	var pods []cluster.Object
	for i, c := range cases {
		d := w.Workload("Deployment", fmt.Sprint("d", i), nil, 1, cluster.Shape{Containers: []string{c.container}, Usage: cluster.Steady(300, c.used*mi)})
		pods = append(pods, d.Pods...)
		w.NewVPA(c.vpa, d.Object, "")
	}
	p := w.plumb()
	w.awaitCheckpoints(3)
	p.Kill()
	w.Use(cluster.Steady(300, 687*mi), pods...)
	w.plumb()
	w.rounds(2)
	for _, c := range cases {
		w.expect(c.vpa, memory(c.container, c.used*115/100, c.used*123/100))
	}
	w.awaitCheckpoints(3)
}

func TestContainersThatAreGoneLeaveAndIdleOnesStay(t *testing.T) {
	w := newWorld(t)
	monthAgo := time.Now().Add(-30 * 24 * time.Hour)
	web, _ := w.web(1, cluster.Shape{Containers: []string{"app", "recent"}})
	w.upstreamCheckpoint("web", "removed", 4000*mi, monthAgo)
	w.NewVPA("idle", w.Workload("CronJob", "idle", nil, 0, cluster.Shape{}).Object, "")
	w.upstreamCheckpoint("idle", "app", 4000*mi, monthAgo)
	w.plumb("--checkpoints-gc-interval=1s")
	w.expect("web", isUsual, memory("recent", usual, usual), absent("removed"))
	w.expect("idle", covers(4000))
	w.awaitCheckpoints(3)

	w.Delete(web.Pods...)
	w.keep("web", isUsual, memory("recent", usual, usual))
	w.Pod("next", web.Direct, cluster.Shape{})
	w.expect("web", isUsual, absent("recent"))
	w.keep("idle", covers(4000))
}

func TestShortLivedPodsDoNotOutvoteAPeak(t *testing.T) {
	w := newWorld(t)
	web, _ := w.web(1, cluster.Shape{Usage: cluster.Steady(300, 3000*mi)})
	w.plumb()
	w.expect("web", covers(3000))
	for i := range 6 {
		small := cluster.Shape{Usage: cluster.Steady(300, 150*mi)}
		a, b := w.Pod(fmt.Sprint("a", i), web.Direct, small), w.Pod(fmt.Sprint("b", i), web.Direct, small)
		w.rounds(1)
		w.Delete(a, b)
	}
	w.keep("web", covers(3000))
}

func TestNothingIsWrittenBeforeCheckpointsAreLoaded(t *testing.T) {
	w := newWorld(t)
	w.web(1, cluster.Shape{})
	w.upstreamCheckpoint("web", "app", 4000*mi, time.Now())
	w.proxy.Fault("^GET .*"+checkpointRequests, http.StatusInternalServerError)
	w.plumb()
	w.rounds(3)
	if n := w.proxy.Count(cluster.Writes); n > 0 {
		t.Fatalf("%d writes", n)
	}
	w.proxy.Heal()
	w.expect("web", covers(4000))
}

func TestAVPAMovesBetweenRecommenders(t *testing.T) {
	w := newWorld(t)
	web, object := w.web(1, cluster.Shape{})
	orphan := w.upstreamCheckpoint("deleted", "app", 687*mi, time.Now())
	w.plumb("--checkpoints-gc-interval=1s", "--memory-saver")
	w.plumb("--checkpoints-gc-interval=1s", "--memory-saver", "--recommender-name=other", "--recommendation-margin-fraction=0.5")
	w.spike("web", web.Pods[0], 3000)
	w.awaitCheckpoints(1)
	kept := w.checkpoints()[0]
	w.Patch(object, `{spec: {recommenders: [{name: other}]}}`)
	w.expect("web", memory("app", 4500, 4800))
	w.rounds(8)
	if now := w.checkpoints(); kept.Name == orphan.GetName() || len(now) != 1 || now[0].UID != kept.UID {
		t.Errorf("the checkpoint was deleted: %v", now)
	}
}

func TestHistoryFollowsThePods(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--memory-saver=false", "--memory-saver=true"} {
		t.Run(flag, func(t *testing.T) {
			w := newWorld(t)
			agent := w.Custom(vmAgent, "a", nil, vmAgentSpec, "app=a")
			d, other := w.Workload("Deployment", "vmagent-a", agent, 1, shape("app=a", 687)), w.Workload("Deployment", "other", nil, 1, cluster.Shape{})
			object := w.NewVPA("vmagent-a", d.Object, "")
			p := w.plumb(flag, "--checkpoints-gc-interval=1s")
			w.spike("vmagent-a", d.Pods[0], 3000)

			// Recreated, renamed and pointed at another owner, after its checkpoint has gone.
			w.Delete(object)
			w.awaitCheckpoints(0)
			object = w.NewVPA("a", agent, "")
			w.expect("a", covers(3000))

			// Renamed while no recommender runs.
			p.Kill()
			w.Delete(object)
			object = w.NewVPA("b", d.Object, "")
			w.plumb(flag)
			w.expect("b", covers(3000))

			w.Patch(object, `{spec: {targetRef: {name: typo}}}`)
			w.expect("b", covers(3000), says("ConfigUnsupported", ""))
			w.Patch(object, `{spec: {targetRef: {name: vmagent-a}}}`)
			w.keep("b", covers(3000))
			w.Patch(object, fmt.Sprintf(`{spec: {targetRef: {name: %s}}}`, other.GetName()))
			w.expect("b", isUsual)
			w.keep("b", isUsual)
		})
	}
}

func TestALaterVPAAdoptsItsWorkloadsHistory(t *testing.T) {
	w := newWorld(t)
	web := w.Workload("Deployment", "web", nil, 1, cluster.Shape{Usage: cluster.Steady(300, 3000*mi)})
	w.plumb()
	w.rounds(2)
	w.Use(cluster.Steady(300, 687*mi), web.Pods...)
	w.rounds(1)
	for i := range 8 {
		w.NewVPA(fmt.Sprint("web-", i), web.Object, "")
	}
	for i := range 8 {
		w.expect(fmt.Sprint("web-", i), covers(3000))
	}
	w.awaitCheckpoints(8)
}

func TestForgetBefore(t *testing.T) {
	w := newWorld(t)
	web, object := w.web(1, cluster.Shape{})
	w.upstreamCheckpoint("web", "app", 4000*mi, time.Now())
	p := w.plumb()
	w.OOMKill(web.Pods[0])
	w.expect("web", covers(4000))
	w.Patch(object, fmt.Sprintf(`{metadata: {annotations: {plumb.vpa/forget-before: %q}}}`, time.Now().Add(2*time.Second).Format(time.RFC3339)))
	w.expect("web", isUsual)
	w.spike("web", web.Pods[0], 2000)

	// The new numbers are not void as the old were, so they stand while the spec is bad.
	w.Patch(object, `{spec: {resourcePolicy: {containerPolicies: [{containerName: app, minAllowed: {cpu: "-1"}}]}}}`)
	w.expect("web", says("ConfigUnsupported", "too small"), covers(2000))
	w.Patch(object, `{spec: {resourcePolicy: null}}`)
	p.Kill()
	w.plumb()
	w.keep("web", covers(2000))
}

func TestUpgradeAndRollBack(t *testing.T) {
	w := newWorld(t)
	web, _ := w.web(1, cluster.Shape{})
	upstream := cluster.Tool(t, "vpa-recommender")
	p := w.plumb()
	w.spike("web", web.Pods[0], 2000)
	p.Kill()

	// Upstream loads our peak, then sees a higher one that it does not save.
	p = w.run(upstream)
	w.keep("web", covers(2000))
	w.spike("web", web.Pods[0], 3000)
	w.rounds(1)
	p.Kill()

	w.plumb()
	w.keep("web", covers(3000), lacks("CheckpointProblem"))
	w.expect("web", says("RecommendationProvided", "held"))
}

// publishAsUpstream sets a status of 4000Mi.
func (w *world) publishAsUpstream(object cluster.Object, container string) {
	w.Patch(object, `{status: {conditions: [{type: RecommendationProvided, status: "True"}],
  recommendation: {containerRecommendations: [{containerName: `+container+`, target: {cpu: 1, memory: 4000Mi}}]}}}`, "status")
}

func TestUpstreamsTargetIsHeldWhereItCouldNotSaveThePeak(t *testing.T) {
	w := newWorld(t)
	d := w.Workload("Deployment", "d", nil, 1, cluster.Shape{Containers: []string{"b-c", "c"}, Unmeasured: true, Age: time.Hour})
	w.publishAsUpstream(w.NewVPA("a", d.Object, ""), "b-c") // whose checkpoint's name is taken
	w.publishAsUpstream(w.NewVPA("a-b", d.Object, ""), "c")
	w.upstreamCheckpoint("a-b", "c", 687*mi, time.Now())
	p := w.plumb()
	w.expect("a", says("UsageUnavailable", ""))
	p.Kill()
	w.Use(cluster.Steady(300, 687*mi), d.Pods...)
	w.plumb()
	w.expect("a", memory("b-c", 3999, 4000), says("RecommendationProvided", "held"))
	w.expect("a-b", memory("c", 3999, 4000), says("RecommendationProvided", "held"))
}

func TestCheckpointsThatAlwaysFailStarveNoOther(t *testing.T) {
	w := newWorld(t)
	web, _ := w.web(1, cluster.Shape{})
	w.NewVPA("stuck", web.Object, "")
	w.upstreamCheckpoint("stuck", "app", 687*mi, time.Now().Add(-time.Hour))
	w.upstreamCheckpoint("web", "app", 687*mi, time.Now())
	w.proxy.Fault("^PATCH .*/stuck-app", http.StatusForbidden)
	w.plumb("--update-worker-count=1")
	w.awaitRequests("^PATCH .*/web-app", 2)
}

func TestUpstreamsThinCheckpoints(t *testing.T) {
	w := newWorld(t)
	w.web(1, cluster.Shape{Containers: []string{"sparse", "faint"}, Unmeasured: true})
	tomorrow := time.Now().Add(24 * time.Hour).Format(time.RFC3339)
	w.Checkpoint("web", "sparse", json.RawMessage(`{"version": "v3", "totalSamplesCount": 77, "memoryHistogram": {"referenceTimestamp": "`+tomorrow+`"},
  "cpuHistogram": {"totalWeight": 9.79, "bucketWeights": {"0": 10000, "1": 734, "3": 145, "4": 294, "5": 148}}}`))
	w.Checkpoint("web", "faint", json.RawMessage(`{"version": "v3", "memoryHistogram": {"totalWeight": 0.00001, "bucketWeights": {"0": 1, "31": 10000}}}`))
	w.plumb()
	w.expect("web", memory("faint", usual, usual), memory("sparse", 0, 0), lacks("CheckpointProblem"))
	if cpu := w.entry("web", "sparse").Target["cpu"]; cpu.MilliValue() != 23 {
		t.Errorf("the CPU target is %v, want 23m", &cpu)
	}
}

func TestBadCheckpointsAffectOnlyTheirOwnContainers(t *testing.T) {
	w := newWorld(t)
	w.web(1, cluster.Shape{Containers: []string{"app", "damaged"}})
	w.upstreamCheckpoint("web", "app", 4000*mi, time.Now())
	w.Checkpoint("web", "damaged", json.RawMessage(`{"version": "v3", "memoryHistogram": {"totalWeight": 1, "bucketWeights": {"x": [1], "3": -1}}}`))
	w.NewVPA("newer", w.Workload("Deployment", "newer", nil, 1, cluster.Shape{}).Object, "")
	newer := w.Checkpoint("newer", "app", json.RawMessage(`{"version": "v9"}`))
	w.plumb("--checkpoints-gc-interval=1s")
	w.expect("web", covers(4000), memory("damaged", usual, usual), says("CheckpointProblem", "web-damaged.*memoryHistogram"))
	w.expect("newer", isUsual, says("CheckpointProblem", `unknown version "v9"`))
	w.rounds(3)
	if now := w.checkpoints()[0]; now.ResourceVersion != newer.GetResourceVersion() {
		t.Errorf("the unknown version was overwritten: %+v", now)
	}
	w.Delete(newer)
	w.expect("newer", isUsual, lacks("CheckpointProblem"))
	w.awaitCheckpoints(3)
}

func TestACheckpointThatAppearsLaterIsLoadedNotOverwritten(t *testing.T) {
	w := newWorld(t)
	web, _ := w.web(1, cluster.Shape{Unmeasured: true})
	w.plumb()
	w.expect("web", says("UsageUnavailable", ""))
	w.upstreamCheckpoint("web", "app", 4000*mi, time.Now())
	w.Use(cluster.Steady(300, 687*mi), web.Pods...)
	w.expect("web", covers(4000))
}

func TestSIGTERMSavesWhatIsLeft(t *testing.T) {
	w := newWorld(t)
	const vpas = 5
	web := w.Workload("Deployment", "web", nil, 1, cluster.Shape{})
	for i := range vpas {
		w.NewVPA(fmt.Sprint("web-", i), web.Object, "")
		w.upstreamCheckpoint(fmt.Sprint("web-", i), "app", 687*mi, time.Now().Add(-time.Hour))
	}
	p := w.plumb("--recommender-interval=1h", "--update-worker-count=1")
	saved := func() (count int) {
		for _, c := range w.checkpoints() {
			count += c.Status.TotalSamplesCount - 8*1440
		}
		return count
	}
	w.expect("web-4", isUsual)
	w.await(func() error { return unless(saved() == 1, "%d routine saves, want 1", saved()) })
	if p.Terminate(); p.ExitCode() != 0 || saved() != vpas {
		t.Errorf("exit code %d, and %d of %d samples saved", p.ExitCode(), saved(), vpas)
	}
}
