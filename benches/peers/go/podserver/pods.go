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
	podsPerNode  = 34
	firstVersion = 10_000_000
)

var template = func() *corev1.Pod {
	pod := new(corev1.Pod)
	if err := json.Unmarshal(recorded, pod); err != nil {
		panic(err)
	}
	pod.TypeMeta = metav1.TypeMeta{}
	return pod
}()

// Pod returns the Pod with this index after some rollouts, the same on every call.
func (c *Cluster) Pod(index, revision int) *corev1.Pod {
	count, own := c.Size(), seeded(index+revision*c.Size(), 1)
	pod := c.workloadOf(index, revision)
	pod.Name = pod.GenerateName + own.text(3) + strconv.FormatInt(int64(index), 36)
	pod.UID, pod.ResourceVersion = own.uid(), strconv.Itoa(firstVersion+index)

	token := "kube-api-access-" + own.text(5)
	pod.Spec.Volumes[len(pod.Spec.Volumes)-1].Name = token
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

	recordManagers(pod, created)
	return pod
}

func atVersion(pod *corev1.Pod, version int) *corev1.Pod {
	pod.ResourceVersion = strconv.Itoa(version)
	return pod
}

// restarted changes the Pod as a kubelet does after it has restarted the first container.
func restarted(pod *corev1.Pod, version int) *corev1.Pod {
	now := template.CreationTimestamp
	for i := 1; i < len(pod.ManagedFields); i++ {
		pod.ManagedFields[i].Time = &now
	}
	pod.Status.ContainerStatuses[0].RestartCount++
	start(&pod.Status.ContainerStatuses[0], seeded(version, 3), now)
	return atVersion(pod, version)
}

func start(container *corev1.ContainerStatus, r random, at metav1.Time) {
	container.ContainerID = "containerd://" + r.hex(64)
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
	h := r.hex(32)
	return types.UID(strings.Join([]string{h[:8], h[8:12], h[12:16], h[16:20], h[20:]}, "-"))
}
