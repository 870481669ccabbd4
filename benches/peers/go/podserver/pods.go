// Package podserver makes a cluster's worth of Pods, and replays them as an API server would.
package podserver

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// recorded is a Pod exactly as kube-apiserver 1.34 sent it, after it was created under the field
// manager kube-controller-manager, bound to a node, and given a status under the manager kubelet.
//
//go:embed pod.json
var recorded []byte

const (
	podsPerOwner     = 10
	podsPerNamespace = 200
	podsPerNode      = 34
	firstVersion     = 10_000_000
)

var template = func() *corev1.Pod {
	pod := new(corev1.Pod)
	if err := json.Unmarshal(recorded, pod); err != nil {
		panic(err)
	}
	pod.TypeMeta = metav1.TypeMeta{}
	return pod
}()

// Pod returns the Pod with this index in a cluster of count, the same on every call. It differs
// from the recorded one in all that sets replicas and applications apart.
func Pod(index, count int) *corev1.Pod {
	own, shared := seeded(index, 1), seeded(index/podsPerOwner, 2)
	pod := template.DeepCopy()

	app, hash := "checkout-"+shared.text(4), shared.text(10)
	owner := &pod.OwnerReferences[0]
	owner.Name, owner.UID = app+"-"+hash, shared.uid()
	pod.Labels["app.kubernetes.io/name"], pod.Labels["pod-template-hash"] = app, hash
	pod.GenerateName = owner.Name + "-"
	pod.Name = pod.GenerateName + own.text(4) + strconv.Itoa(index%podsPerOwner)
	pod.Namespace = fmt.Sprintf("team-%03d", index/podsPerNamespace)
	pod.UID, pod.ResourceVersion = own.uid(), strconv.Itoa(firstVersion+index)

	token := "kube-api-access-" + own.text(5)
	pod.Spec.Volumes[0].ConfigMap.Name, pod.Spec.Volumes[1].Name = app+"-config", token
	for _, container := range pod.Spec.Containers {
		container.VolumeMounts[len(container.VolumeMounts)-1].Name = token
	}

	node, status := own.IntN(count/podsPerNode+1), &pod.Status
	pod.Spec.NodeName = fmt.Sprintf("node-%04d", node)
	status.HostIP = fmt.Sprintf("10.0.%d.%d", node>>8, node&255)
	status.PodIP = fmt.Sprintf("10.%d.%d.%d", 128+index>>16, index>>8&255, index&255)
	status.HostIPs[0].IP, status.PodIPs[0].IP = status.HostIP, status.PodIP

	created := later(template.CreationTimestamp, -own.IntN(30*24*3600))
	pod.CreationTimestamp, status.StartTime = created, &created
	for i := range status.Conditions {
		status.Conditions[i].LastTransitionTime = later(created, own.IntN(20))
	}
	for i := range status.ContainerStatuses {
		start(&status.ContainerStatuses[i], own, later(created, own.IntN(20)))
	}

	keys := strings.NewReplacer(
		string(template.OwnerReferences[0].UID), string(owner.UID),
		template.Spec.Volumes[1].Name, token,
		template.Status.PodIP, status.PodIP,
	)
	for i := range pod.ManagedFields {
		entry := &pod.ManagedFields[i]
		entry.Time = &created
		entry.FieldsV1.SetRawString(keys.Replace(entry.FieldsV1.GetRawString()))
	}
	return pod
}

// restarted changes the Pod as a kubelet does after it has restarted the first container.
func restarted(pod *corev1.Pod, version int) *corev1.Pod {
	now := template.CreationTimestamp
	pod.ResourceVersion = strconv.Itoa(version)
	pod.ManagedFields[1].Time = &now
	pod.Status.ContainerStatuses[0].RestartCount++
	start(&pod.Status.ContainerStatuses[0], seeded(version, 3), now)
	return pod
}

func start(container *corev1.ContainerStatus, r random, at metav1.Time) {
	container.ContainerID = "containerd://" + r.from("0123456789abcdef", 64)
	container.State.Running.StartedAt = at
}

func later(t metav1.Time, seconds int) metav1.Time {
	return metav1.NewTime(t.Add(time.Duration(seconds) * time.Second))
}

type random struct{ *rand.Rand }

func seeded(index int, stream uint64) random {
	return random{rand.New(rand.NewPCG(uint64(index), stream))}
}

func (r random) from(alphabet string, length int) string {
	text := make([]byte, length)
	for i := range text {
		text[i] = alphabet[r.IntN(len(alphabet))]
	}
	return string(text)
}

// text is like the random part of a generated name.
func (r random) text(length int) string { return r.from("bcdfghjklmnpqrstvwxz2456789", length) }

func (r random) uid() types.UID {
	h := r.from("0123456789abcdef", 32)
	return types.UID(strings.Join([]string{h[:8], h[8:12], h[12:16], h[16:20], h[20:]}, "-"))
}
