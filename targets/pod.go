package targets

import (
	"hash/maphash"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/plumb-vpa/plumb/kube"
	"github.com/plumb-vpa/plumb/recommender/usage"
)

// Pod is what is kept of a pod.
type Pod struct {
	Name       string
	ID         uint64 // tells apart successive pods of one name
	Owner      Ref
	Labels     Labels
	Containers []Container // without the init containers that run to completion
	Started    int64
	Running    bool
}

// Container is what is kept of a pod's container.
type Container struct {
	Name    string
	Request [2]int64 // in force now; zero where unset
	Kill    Kill
	Sidecar bool
	// resizeRestarts is set if a change of some resource restarts the container.
	resizeRestarts bool
	// FromStatus is set if Request comes from the pod's status, not its spec.
	FromStatus bool
	// restarted is set if Kill belongs to an earlier run than the current one.
	restarted bool
}

// Kill is a container's latest OOM kill or memory eviction. Keeping it as state,
// not as a queued event, makes a burst cost nothing and a repeat harmless.
type Kill struct {
	At    int64 // zero if there was none
	Bytes int64 // the request at a kill, the usage at an eviction
}

var idSeed = maphash.MakeSeed()

// PodID returns the ID of the pod with that UID.
func PodID(uid types.UID) uint64 { return maphash.String(idSeed, string(uid)) }

// Pods returns a source of the pods that have started.
func Pods(client *kube.Client, namespace string) *kube.Source[Pod] {
	return kube.BuiltIn(client, kube.Resource{Version: "v1", Resource: "pods"}, namespace, "status.phase!=Pending", ReducePod)
}

// ReducePod keeps nothing of the pod's memory but its strings.
func ReducePod(pod *corev1.Pod) Pod {
	reduced := Pod{
		Name: pod.Name, ID: PodID(pod.UID), Owner: controllerOf(pod), Labels: NewLabels(pod.Labels),
		Containers: make([]Container, 0, len(pod.Spec.Containers)),
		Running:    pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed,
	}
	if pod.Status.StartTime != nil {
		reduced.Started = pod.Status.StartTime.Unix()
	}
	for i := range pod.Spec.Containers {
		reduced.Containers = append(reduced.Containers, reduceContainer(&pod.Spec.Containers[i], pod.Status.ContainerStatuses))
	}
	for i := range pod.Spec.InitContainers {
		spec := &pod.Spec.InitContainers[i]
		if spec.RestartPolicy != nil && *spec.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			sidecar := reduceContainer(spec, pod.Status.InitContainerStatuses)
			sidecar.Sidecar = true
			reduced.Containers = append(reduced.Containers, sidecar)
		}
	}
	return reduced
}

func reduceContainer(spec *corev1.Container, statuses []corev1.ContainerStatus) Container {
	c := Container{Name: kube.Intern(spec.Name)}
	c.resizeRestarts = slices.ContainsFunc(spec.ResizePolicy, func(p corev1.ContainerResizePolicy) bool {
		return p.RestartPolicy == corev1.RestartContainer
	})
	requests, status := spec.Resources.Requests, &corev1.ContainerStatus{}
	for i := range statuses {
		if statuses[i].Name == spec.Name {
			status = &statuses[i]
		}
	}
	if status.Resources != nil {
		requests, c.FromStatus = status.Resources.Requests, true
	}
	for _, r := range usage.Resources {
		c.Request[r] = kube.Amount(r, new(requests[corev1.ResourceName(r.String())]))
	}
	for run, ended := range []*corev1.ContainerStateTerminated{status.State.Terminated, status.LastTerminationState.Terminated} {
		if ended != nil && ended.Reason == "OOMKilled" && ended.FinishedAt.Unix() > c.Kill.At {
			c.Kill, c.restarted = Kill{ended.FinishedAt.Unix(), c.Request[usage.Memory]}, run > 0
		}
	}
	return c
}

// Container returns the index of a container, or -1.
func (p *Pod) Container(name string) int {
	return slices.IndexFunc(p.Containers, func(c Container) bool { return c.Name == name })
}

// ResizeRestarts reports whether an in-place resize may restart a container.
func (p *Pod) ResizeRestarts() bool {
	return slices.ContainsFunc(p.Containers, func(c Container) bool { return c.resizeRestarts && !c.Sidecar })
}

// Killed reports whether any container has a kill at or after since.
func (p *Pod) Killed(since int64) bool {
	return slices.ContainsFunc(p.Containers, func(c Container) bool { return c.Kill.At >= max(since, 1) })
}

// Update replaces p with a later state of the same pod, and reports whether that
// shows a new kill. A kill keeps the request of its time: counted again with the
// request that it has raised, it would raise it again.
func (p *Pod) Update(later Pod) (killed bool) {
	for i := range min(len(later.Containers), len(p.Containers)) {
		was, is := &p.Containers[i], &later.Containers[i]
		if is.Kill.At <= was.Kill.At {
			is.Kill = was.Kill
			continue
		}
		killed = true
		if is.restarted {
			is.Kill.Bytes = was.Request[usage.Memory]
		}
	}
	later.Name = p.Name
	*p = later
	return killed
}
