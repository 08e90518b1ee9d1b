package cluster

import (
	"encoding/json"
	"time"

	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"
	"k8s.io/autoscaler/vertical-pod-autoscaler/pkg/recommender/model"
)

func init() { model.GetAggregationsConfig() } // upstream sets it up on first use, without a lock

// History returns the checkpoint status that upstream would write after eight days
// of a usage. It samples once a step, and counts one sample a minute per replica.
func History(t T, container string, usage Usage, replicas int, step time.Duration, end time.Time) *vpav1.VerticalPodAutoscalerCheckpointStatus {
	const days = 8
	state, start := model.NewAggregateContainerState(), end.Add(-days*24*time.Hour)
	for day := range days {
		dayEnd, peak := start.Add(time.Duration(day+1)*24*time.Hour), int64(0)
		for at := dayEnd.Add(step - 24*time.Hour); !at.After(dayEnd); at = at.Add(step) {
			millicores, bytes := usage(container, at)
			state.AggregateCPUUsage.AddSample(float64(millicores)/1000, 0.1*step.Minutes()*float64(replicas), at)
			peak = max(peak, bytes)
		}
		state.AggregateMemoryPeaks.AddSample(float64(peak), float64(replicas), dayEnd)
	}
	state.FirstSampleStart, state.LastSampleStart, state.TotalSamplesCount = start, end, days*1440*replicas
	status := Must(state.SaveToCheckpoint())(t)
	status.LastUpdateTime.Time = end
	return status
}

// Checkpoint creates a checkpoint under upstream's name, with any status.
func (n *Namespace) Checkpoint(vpa, container string, status any) Object {
	n.T.Helper()
	return n.Create(nil, `{apiVersion: autoscaling.k8s.io/v1, kind: VerticalPodAutoscalerCheckpoint, metadata: {name: %[1]s-%[2]s},
spec: {vpaObjectName: %[1]s, containerName: %[2]s}, status: %[3]s}`, vpa, container, Must(json.Marshal(status))(n.T))
}
