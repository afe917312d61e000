package elbowroom

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	pb "elbowroom.io/plugin/api/v1"
)

func TestWhatMakesAnotherClass(t *testing.T) {
	keys := &pb.PodKeys{Keys: []string{"spark-role", "elbowroom.io/memory-bandwidth"}}
	oneCPU, always := v1.ResourceList{v1.ResourceCPU: resource.MustParse("1")}, v1.ContainerRestartPolicyAlways
	base := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{{Kind: "StatefulSet", Name: "db"}}},
		Spec:       v1.PodSpec{Containers: []v1.Container{{Name: "app"}}, InitContainers: []v1.Container{{Name: "init"}}},
	}
	for name, test := range map[string]struct {
		change  func(*v1.Pod)
		another bool
	}{
		"name":            {func(p *v1.Pod) { p.Name, p.UID = "db-1", "1" }, false},
		"other label":     {func(p *v1.Pod) { p.Labels = map[string]string{"apps.kubernetes.io/pod-index": "1"} }, false},
		"token's volume":  {func(p *v1.Pod) { p.Spec.Containers[0].VolumeMounts = []v1.VolumeMount{{Name: "x"}} }, false},
		"listed label":    {func(p *v1.Pod) { p.Labels = map[string]string{"spark-role": "driver"} }, true},
		"our annotation":  {func(p *v1.Pod) { p.Annotations = map[string]string{"elbowroom.io/memory-bandwidth": "1"} }, true},
		"namespace":       {func(p *v1.Pod) { p.Namespace = "other" }, true},
		"owner":           {func(p *v1.Pod) { p.OwnerReferences[0].Name = "other" }, true},
		"requests":        {func(p *v1.Pod) { p.Spec.Containers[0].Resources.Requests = oneCPU }, true},
		"sidecar":         {func(p *v1.Pod) { p.Spec.InitContainers[0].RestartPolicy = &always }, true},
		"overhead":        {func(p *v1.Pod) { p.Spec.Overhead = oneCPU }, true},
		"pod's resources": {func(p *v1.Pod) { p.Spec.Resources = &v1.ResourceRequirements{Requests: oneCPU} }, true},
		"critical":        {func(p *v1.Pod) { p.Spec.PriorityClassName = "system-node-critical" }, true},
	} {
		changed := base.DeepCopy()
		test.change(changed)
		before, _ := classOf(base, keys)
		if after, err := classOf(changed, keys); err != nil || (after != before) != test.another {
			t.Errorf("%s: got %s, %v", name, after, err)
		}
	}
}
