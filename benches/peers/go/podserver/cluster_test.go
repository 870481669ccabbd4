package podserver

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"
)

// The bounds are within a third of a trial on 58 real Pods of 29 owners. Their JSON had 7,300 bytes
// on average, which zstd made 2,260 alone, 940 with other owners' Pods as its dictionary, and 270
// with a sibling.
func TestTheMixedClusterCompressesLikeRealPods(t *testing.T) {
	cluster := NewCluster("mixed", 17_000)
	text := func(index int) []byte { return must(json.Marshal(cluster.Pod(index, 0))) }
	size := func(pod, dictionary []byte) int {
		options := []zstd.EOption{zstd.WithEncoderLevel(zstd.SpeedDefault), zstd.WithEncoderConcurrency(1)}
		if dictionary != nil {
			options = append(options, zstd.WithEncoderDictRaw(1, dictionary))
		}
		return len(must(zstd.NewWriter(nil, options...)).EncodeAll(pod, nil))
	}
	var others []byte
	for _, end := range cluster.ends[100:110] {
		others = append(others, text(end-1)...)
	}
	var sums [4]int
	const samples = 100
	for _, end := range cluster.ends[:samples] {
		pod := text(end - 1)
		for i, bytes := range []int{len(pod), size(pod, nil), size(pod, others), size(pod, text(end-2))} {
			sums[i] += bytes
		}
	}
	for i, real := range []int{7300, 2260, 940, 270} {
		mean := sums[i] / samples
		t.Logf("%d bytes, against %d", mean, real)
		if mean < real*2/3 || mean > real*4/3 {
			t.Fail()
		}
	}

	var sizes []int
	start, singles, total := 0, 0, 0
	for _, end := range cluster.ends {
		sizes = append(sizes, len(text(start)))
		total += sizes[len(sizes)-1] * (end - start)
		if end-start == 1 {
			singles++
		}
		start = end
	}
	t.Logf("%d workloads, %d of one Pod, the largest of %d; sizes from %d to %d, and %d on average",
		len(sizes), singles, cluster.ends[0], slices.Min(sizes), slices.Max(sizes), total/start)
	if len(sizes) < 200 || singles < len(sizes)/4 || cluster.ends[0] < 2000 {
		t.Fail()
	}
}
