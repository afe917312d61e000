package elbowroom

import (
	"encoding/json"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	pb "elbowroom.io/plugin/api/v1"
)

// classOf returns the JSON of a pod with only what the backend scores it by. Replicas get the same text.
// The backend says which labels and annotations those are. Until it has, all are kept.
func classOf(pod *v1.Pod, keys *pb.PodKeys) (string, error) {
	class := v1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   pod.Namespace,
			Labels:      onlyKeys(pod.Labels, keys),
			Annotations: onlyKeys(pod.Annotations, keys),
		},
		Spec: v1.PodSpec{
			Containers:        onlyResources(pod.Spec.Containers),
			InitContainers:    onlyResources(pod.Spec.InitContainers),
			Overhead:          pod.Spec.Overhead,
			Resources:         pod.Spec.Resources,
			Priority:          pod.Spec.Priority,
			PriorityClassName: pod.Spec.PriorityClassName,
		},
	}
	for _, owner := range pod.OwnerReferences {
		reference := metav1.OwnerReference{Kind: owner.Kind, Name: owner.Name, Controller: owner.Controller}
		class.OwnerReferences = append(class.OwnerReferences, reference)
	}
	text, err := json.Marshal(&class)
	return string(text), err
}

func onlyKeys(all map[string]string, keys *pb.PodKeys) map[string]string {
	if keys == nil {
		return all
	}
	kept := map[string]string{}
	for key, value := range all {
		if slices.Contains(keys.GetKeys(), key) {
			kept[key] = value
		}
	}
	return kept
}

func onlyResources(containers []v1.Container) []v1.Container {
	kept := make([]v1.Container, len(containers))
	for i, each := range containers {
		kept[i] = v1.Container{Name: each.Name, Resources: each.Resources, RestartPolicy: each.RestartPolicy}
	}
	return kept
}
