package targets

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// step is a container's status: its request, and when its current and its previous
// run were OOM-killed, or zero.
type step struct{ request, killed, killedBefore int64 }

func (s step) pod() Pod {
	ended := func(at int64) (state corev1.ContainerState) {
		if at != 0 {
			state.Terminated = &corev1.ContainerStateTerminated{Reason: "OOMKilled", FinishedAt: metav1.Unix(at, 0)}
		}
		return state
	}
	return ReducePod(&corev1.Pod{
		Spec: corev1.PodSpec{InitContainers: []corev1.Container{{Name: "setup"}, {Name: "proxy", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}}},
		Status: corev1.PodStatus{InitContainerStatuses: []corev1.ContainerStatus{{
			Name: "proxy", State: ended(s.killed), LastTerminationState: ended(s.killedBefore),
			Resources: &corev1.ResourceRequirements{Requests: corev1.ResourceList{"memory": *resource.NewQuantity(s.request, resource.BinarySI)}},
		}}},
	})
}

func TestEachKillIsSeenOnceWithTheRequestOfItsTime(t *testing.T) {
	for name, c := range map[string]struct {
		steps []step
		kills int
		want  Kill
	}{
		"terminated, waiting, running": {[]step{{100, 0, 0}, {100, 50, 0}, {100, 0, 50}, {100, 0, 50}}, 1, Kill{50, 100}},
		"only the last state":          {[]step{{100, 0, 0}, {100, 0, 50}}, 1, Kill{50, 100}},
		"resized afterwards":           {[]step{{100, 0, 0}, {100, 0, 50}, {300, 0, 50}}, 1, Kill{50, 100}},
		"resized in the same update":   {[]step{{100, 0, 0}, {300, 0, 50}}, 1, Kill{50, 100}},
		"a crash loop":                 {[]step{{100, 0, 0}, {100, 50, 0}, {200, 60, 50}, {200, 0, 60}}, 2, Kill{60, 200}},
		"the last state is replaced":   {[]step{{100, 0, 0}, {100, 0, 50}, {100, 0, 0}}, 1, Kill{50, 100}},
	} {
		pod, kills := c.steps[0].pod(), 0
		for _, s := range c.steps[1:] {
			if pod.Update(s.pod()) {
				kills++
			}
		}
		if len(pod.Containers) != 1 || kills != c.kills || pod.Containers[0].Kill != c.want {
			t.Errorf("%s: %d kills and %+v", name, kills, pod.Containers)
		}
	}
}
