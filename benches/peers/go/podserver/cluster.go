package podserver

import (
	"fmt"
	"log"
	"math"
	"sort"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// A Cluster divides its Pods among workloads.
type Cluster struct {
	// ends holds, for each workload, the index after that of its last Pod.
	ends     []int
	isRandom bool
}

// NewCluster makes a "mixed" cluster, in which a few workloads have thousands of replicas and many
// have one, or a "random" one, in which each Pod is a workload and has random text for its settings.
func NewCluster(kind string, pods int) *Cluster {
	if kind != "mixed" && kind != "random" {
		log.Fatalf("no cluster is called %q", kind)
	}
	cluster := &Cluster{isRandom: kind == "random"}
	// The pattern repeats, so a larger cluster has more workloads and not larger ones.
	period := min(pods, 17_000)
	for end, rank := 0, 1; end < pods; rank++ {
		replicas := max(1, int(float64(period)/4.3/math.Pow(float64(rank), 1.21)))
		if cluster.isRandom {
			replicas = 1
		}
		end += min(replicas, pods-end, period-end%period)
		cluster.ends = append(cluster.ends, end)
		if end%period == 0 {
			rank = 0
		}
	}
	return cluster
}

// Size returns the number of Pods.
func (c *Cluster) Size() int { return c.ends[len(c.ends)-1] }

var words = strings.Fields(`account admin alert api audit auth backup batch billing broker buffer
	cache cart catalog checkout client cluster config connect cron data db debug dns edge email endpoint
	engine event export feature feed file flush gateway graph grpc health history host http image import
	index ingest inventory kafka key label ledger level limit listen log mail max media metrics min mode
	model node notify order path payment policy pool port price profile proxy query queue quota rate
	redis region render replica report retry review route rule sample schedule search secret server
	session shard shipping size storage stream sync tenant timeout tls token trace upload url user
	vault video wallet web worker zone`)

// workloadOf returns what the Pod has in common with the other replicas of its workload. A rollout
// gives it another owner and other images.
func (c *Cluster) workloadOf(index, revision int) *corev1.Pod {
	number := sort.SearchInts(c.ends, index+1)
	shape, release := seeded(number, 2), seeded(number, uint64(100+revision))
	phrase := func(count int, separator string) string {
		parts := make([]string, count)
		for i := range parts {
			if parts[i] = words[shape.IntN(len(words))]; c.isRandom {
				parts[i] = shape.text(len(parts[i]) + 1)
			}
		}
		return strings.Join(parts, separator)
	}
	// Most workloads are small, and a few have long lists of settings.
	scale := math.Min(math.Exp(shape.NormFloat64()*0.9-0.7), 6)
	some := func(typical float64) int { return int(typical * scale * 2 * shape.Float64()) }

	pod := template.DeepCopy()
	app, hash := phrase(2, "-"), release.text(10)
	version := fmt.Sprintf("%d.%d.%d", shape.IntN(9), revision+shape.IntN(30), release.IntN(9))
	owner := &pod.OwnerReferences[0]
	owner.Name, owner.UID = app+"-"+hash, release.uid()
	pod.GenerateName, pod.Namespace = owner.Name+"-", fmt.Sprintf("team-%03d", shape.IntN(len(c.ends)/10+1))
	pod.Labels = map[string]string{"app.kubernetes.io/name": app, "app.kubernetes.io/version": version, "pod-template-hash": hash}
	for range some(2) {
		pod.Labels["example.com/"+phrase(1, "")] = phrase(1, "")
	}
	for range some(3) {
		pod.Annotations[phrase(1, "")+".example.com/"+phrase(2, "-")] = phrase(1+shape.IntN(6), ",")
	}
	if shape.IntN(3) == 0 {
		pod.Annotations["checksum/config"] = release.hex(64)
	}

	container, status, token := pod.Spec.Containers[0], pod.Status.ContainerStatuses[0], pod.Spec.Volumes[1]
	pod.Spec.Containers, pod.Status.ContainerStatuses, pod.Spec.Volumes = nil, nil, nil
	for i := range min(1+some(1.2), 4) {
		next, state := *container.DeepCopy(), *status.DeepCopy()
		repository := "registry.example.com/" + phrase(1, "") + "/" + phrase(2, "-")
		next.Name, next.Image = fmt.Sprint(phrase(1, ""), i), repository+":"+version
		state.Name, state.Image, state.ImageID = next.Name, next.Image, repository+"@sha256:"+release.hex(64)
		next.Ports[0].ContainerPort = int32(3000 + shape.IntN(7000))
		next.Resources.Requests[corev1.ResourceCPU] = *resource.NewMilliQuantity(int64(10+10*shape.IntN(99)), resource.DecimalSI)
		if shape.IntN(2) == 0 {
			next.Ports, next.ReadinessProbe = nil, nil
		}
		for range some(4) {
			next.Args = append(next.Args, "--"+phrase(2, "-")+"="+phrase(1+shape.IntN(2), "/"))
		}
		next.Env = next.Env[:shape.IntN(3)]
		for n := range some(5) {
			name := strings.ToUpper(fmt.Sprint(phrase(2, "_"), n))
			next.Env = append(next.Env, corev1.EnvVar{Name: name, Value: phrase(1+shape.IntN(4), ".")})
		}
		next.VolumeMounts = next.VolumeMounts[1:]
		for n := range some(1.5) {
			volume := *template.Spec.Volumes[0].DeepCopy()
			volume.Name, volume.ConfigMap.Name = fmt.Sprint(phrase(1, ""), i, "-", n), app+"-"+phrase(1, "")
			volume.Name = strings.ReplaceAll(volume.Name, " ", "")
			pod.Spec.Volumes = append(pod.Spec.Volumes, volume)
			mount := corev1.VolumeMount{Name: volume.Name, MountPath: "/etc/" + volume.Name}
			next.VolumeMounts = append([]corev1.VolumeMount{mount}, next.VolumeMounts...)
		}
		pod.Spec.Containers = append(pod.Spec.Containers, next)
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, state)
	}
	pod.Spec.Volumes = append(pod.Spec.Volumes, token)
	return pod
}

func (r random) hex(length int) string { return r.from("0123456789abcdef", length) }
