// Builds the same objects as benches/workloads/source.rs, and remembers what a store must hold.

package workload

import (
	"log"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

type Object = metav1.PartialObjectMetadata

const (
	absent       = 0
	FirstVersion = 10_000_000
	indexDigits  = 8
)

type Source struct {
	versions []uint64
	clock    uint64
	Changes  Changes
}

type Changes struct{ Added, Updated, Deleted int }

func NewSource(keys int) *Source {
	return &Source{versions: make([]uint64, keys), clock: FirstVersion}
}

func (s *Source) Keys() int { return len(s.versions) }

func (s *Source) Write(index int) *Object {
	if s.versions[index] == absent {
		s.Changes.Added++
	} else {
		s.Changes.Updated++
	}
	s.clock++
	s.versions[index] = s.clock
	return Build(index, s.clock)
}

func (s *Source) WriteAny(int) *Object {
	return s.Write(int(mix(s.clock) % uint64(s.Keys())))
}

func (s *Source) Delete(index int) *Object {
	s.Changes.Deleted++
	s.clock++
	s.versions[index] = absent
	return Build(index, s.clock)
}

// List has 1% of the objects changed and 1% gone.
func (s *Source) List() []any {
	list := make([]any, 0, s.Keys())
	for index, version := range s.versions {
		switch index % 100 {
		case 37:
			list = append(list, s.Write(index))
		case 73:
			s.Delete(index)
		default:
			list = append(list, Build(index, version))
		}
	}
	return list
}

// Check panics unless contents are the current objects, and returns a digest of their fields.
func (s *Source) Check(contents []any) (digest uint64) {
	unseen := slices.Clone(s.versions)
	for _, item := range contents {
		o := item.(*Object)
		index := Must(strconv.Atoi(o.Name[len(o.Name)-indexDigits:]))
		if Must(strconv.ParseUint(o.ResourceVersion, 10, 64)) != unseen[index] {
			log.Panicf("%s has version %s, not %d", o.Name, o.ResourceVersion, unseen[index])
		}
		unseen[index] = absent
		for _, field := range [...]string{o.Namespace, o.Name, string(o.UID), o.ResourceVersion} {
			digest += checksum(field)
		}
	}
	if slices.Max(unseen) != absent {
		log.Panic("the store lacks an object")
	}
	return digest
}

// Build allocates the object and its four strings and nothing else, so that the collector is not
// left any garbage of the benchmark's making.
func Build(index int, version uint64) *Object {
	high, low := mix(uint64(index)), mix(^uint64(index))
	namespace := []byte("team-000")
	fill(namespace[5:], uint64(index%200), 10)
	name := []byte("web-0000000000-00000000")
	fill(name[4:14], low>>24, 16)
	fill(name[15:], uint64(index), 10)
	uid := []byte("00000000-0000-0000-0000-000000000000")
	fill(uid[:8], high>>32, 16)
	fill(uid[9:13], high>>16, 16)
	fill(uid[14:18], high, 16)
	fill(uid[19:23], low>>48, 16)
	fill(uid[24:], low, 16)
	var digits [20]byte
	return &Object{ObjectMeta: metav1.ObjectMeta{
		Namespace:       string(namespace),
		Name:            string(name),
		UID:             types.UID(uid),
		ResourceVersion: string(strconv.AppendUint(digits[:0], version, 10)),
	}}
}

// fill writes as many of the number's last digits as fit.
func fill(field []byte, number, base uint64) {
	for n := len(field) - 1; n >= 0; n-- {
		field[n] = "0123456789abcdef"[number%base]
		number /= base
	}
}

// mix is SplitMix64's output function.
func mix(seed uint64) uint64 {
	word := seed + 0x9e3779b97f4a7c15
	word = (word ^ word>>30) * 0xbf58476d1ce4e5b9
	word = (word ^ word>>27) * 0x94d049bb133111eb
	return word ^ word>>31
}

func checksum(text string) uint64 {
	var sum uint64
	for n := range len(text) {
		sum = sum*31 + uint64(text[n])
	}
	return mix(sum)
}
