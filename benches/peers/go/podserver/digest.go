package podserver

import (
	"fmt"
	"hash/fnv"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Slim is what every client keeps of a Pod, and what its handler reads.
type Slim struct {
	Namespace, Name, UID, Version string
	Node, Phase, IP, Owner        string
}

// SlimOf picks the fields out of a Pod.
func SlimOf(pod *corev1.Pod) Slim {
	slim := Slim{
		Namespace: pod.Namespace, Name: pod.Name, UID: string(pod.UID), Version: pod.ResourceVersion,
		Node: pod.Spec.NodeName, Phase: string(pod.Status.Phase), IP: pod.Status.PodIP,
	}
	if len(pod.OwnerReferences) > 0 {
		slim.Owner = pod.OwnerReferences[0].Name
	}
	return slim
}

// Digest is the FNV-1a hash of the fields, with spaces between them. A store's digest is the sum
// of its objects', so their order does not matter. The Rust clients compute the same.
func (s Slim) Digest(more ...string) uint64 {
	fields := []string{s.Namespace, s.Name, s.UID, s.Version, s.Node, s.Phase, s.IP, s.Owner}
	hash := fnv.New64a()
	hash.Write([]byte(strings.Join(append(fields, more...), " ")))
	return hash.Sum64()
}

// Digest also covers the first container's id and the number of field managers, so that a client
// cannot pass for one form while it holds a smaller one.
func Digest(pod *corev1.Pod) uint64 {
	id := pod.Status.ContainerStatuses[0].ContainerID
	return SlimOf(pod).Digest(id, strconv.Itoa(len(pod.ManagedFields)))
}

// Digests holds what a client should report, for each form in which it may keep Pods.
type Digests struct{ whole, trimmed, slim uint64 }

// DigestsOf returns the digests of one Pod.
func DigestsOf(pod *corev1.Pod) Digests {
	trimmed := *pod
	trimmed.ManagedFields = nil
	return Digests{Digest(pod), Digest(&trimmed), SlimOf(pod).Digest()}
}

// Add counts more Pods in.
func (d *Digests) Add(more Digests) {
	d.whole += more.whole
	d.trimmed += more.trimmed
	d.slim += more.slim
}

func (d Digests) String() string { return fmt.Sprint(d.whole, d.trimmed, d.slim) }
