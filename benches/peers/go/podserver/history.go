package podserver

import (
	"bytes"
	"encoding/json"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// An object is one version of a Pod, ready to send. Its encodings name no kind, as in a list.
type object struct {
	key            string
	version        int
	json, protobuf []byte
	digests        Digests
	// change is the type of the event that brings this version.
	change watch.EventType
}

// A snapshot is the collection at one version, in the order of its keys.
type snapshot struct {
	version int
	objects []*object
}

// A History is all that the server will ever send.
type History struct {
	first, updated, last snapshot
	// updates lead from first to updated. What leads from there to last, no watch is told.
	updates []*object
}

// NewHistory lists the cluster's Pods, and then either updates that many different ones once each,
// or replaces all of them in each of some rollouts. After that, as many as changed are updated, and
// as many others are deleted.
func NewHistory(cluster *Cluster, updates, rollouts, changed int) *History {
	count, revision := cluster.Size(), 0
	version := firstVersion + count
	pods := encodeAll(count, func(i int) *corev1.Pod { return cluster.Pod(i, revision) })
	write := func(indexes []int, edit func(pod *corev1.Pod, version int) *corev1.Pod) []*object {
		objects := encodeAll(len(indexes), func(i int) *corev1.Pod {
			return edit(cluster.Pod(indexes[i], revision), version+1+i)
		})
		for i, index := range indexes {
			pods[index] = objects[i]
		}
		version += len(indexes)
		return objects
	}
	restart := func(indexes []int) []*object { return write(indexes, restarted) }
	send := func(change watch.EventType, indexes []int) (objects []*object) {
		objects = write(indexes, atVersion)
		for _, o := range objects {
			o.change = change
		}
		return objects
	}

	h := &History{first: newSnapshot(version, pods)}
	for range rollouts {
		// Each batch of a twentieth of the Pods goes, and then its replacements come.
		next := revision + 1
		for batch := range slices.Chunk(seeded(next, 4).Perm(count), count/20) {
			revision = next - 1
			h.updates = append(h.updates, send(watch.Deleted, batch)...)
			revision = next
			h.updates = append(h.updates, send(watch.Added, batch)...)
		}
	}
	if rollouts == 0 {
		h.updates = restart(seeded(count, 4).Perm(count)[:updates])
	}
	h.updated = newSnapshot(version, pods)
	missed := seeded(count, 5).Perm(count)
	restart(missed[:changed])
	for _, index := range missed[changed : 2*changed] {
		pods[index] = nil
	}
	h.last = newSnapshot(version+changed, pods)
	return h
}

// Digests returns those of the first list, of the state after the updates, and of the last list.
func (h *History) Digests() (digests [3]Digests) {
	for i, s := range []snapshot{h.first, h.updated, h.last} {
		for _, o := range s.objects {
			digests[i].Add(o.digests)
		}
	}
	return digests
}

func newSnapshot(version int, pods []*object) snapshot {
	objects := slices.DeleteFunc(slices.Clone(pods), func(o *object) bool { return o == nil })
	slices.SortFunc(objects, func(a, b *object) int { return strings.Compare(a.key, b.key) })
	return snapshot{version, objects}
}

func encodeAll(count int, pod func(i int) *corev1.Pod) []*object {
	objects, workers := make([]*object, count), runtime.GOMAXPROCS(0)
	var group sync.WaitGroup
	for worker := range workers {
		group.Go(func() {
			for i := worker; i < count; i += workers {
				objects[i] = encode(pod(i))
			}
		})
	}
	group.Wait()
	return objects
}

func encode(pod *corev1.Pod) *object {
	return &object{
		key:      pod.Namespace + "/" + pod.Name,
		version:  must(strconv.Atoi(pod.ResourceVersion)),
		json:     must(json.Marshal(pod)),
		protobuf: must(pod.Marshal()),
		digests:  DigestsOf(pod),
		change:   watch.Modified,
	}
}

// EncodesAsRecorded says whether the recorded Pod, decoded and encoded again, has the bytes that
// the real server sent. The order of members, for one, changes what a client's decoder has to do.
func EncodesAsRecorded() bool {
	return bytes.Equal(jsonEncoding{}.withKind("Pod", encode(template)).join(nil), bytes.TrimSpace(recorded))
}

// must is for conversions, which cannot fail on the objects of this package.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
