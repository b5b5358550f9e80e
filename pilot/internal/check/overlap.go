package check

import (
	"encoding/binary"
	"fmt"
	"hash/maphash"
	"net/netip"
	"slices"
	"strconv"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
)

// criteria lists the values that a match takes in each respect. It stands for every combination of
// them: each server name with each port, and so on. Envoy refuses two chains that share one.
func criteria(m *listenerv3.FilterChainMatch) [][]string {
	var ports []string
	for _, port := range m.GetSourcePorts() {
		ports = append(ports, strconv.Itoa(int(port)))
	}
	return [][]string{
		{fmt.Sprintf("%d %q %d", m.GetDestinationPort().GetValue(), m.GetTransportProtocol(), m.GetSourceType())},
		m.GetServerNames(), m.GetApplicationProtocols(), ports,
		ranges(m.GetPrefixRanges()), ranges(m.GetSourcePrefixRanges()), ranges(m.GetDirectSourcePrefixRanges()),
	}
}

func ranges(cidrs []*corev3.CidrRange) []string {
	texts := make([]string, len(cidrs))
	for i, r := range cidrs {
		texts[i] = fmt.Sprintf("%s/%d", r.GetAddressPrefix(), r.GetPrefixLen().GetValue())
		if prefix, err := netip.ParsePrefix(texts[i]); err == nil {
			texts[i] = prefix.Masked().String()
		}
	}
	return texts
}

// An overlapSearch finds the chains that share a combination, without listing combinations. It
// groups the chains by their values in one respect, and goes on to the next with each distinct
// group of two or more.
type overlapSearch struct {
	respects []respect
	earliest map[int]int // for a chain, the first one that it overlaps
	searched map[uint64]bool
	seed     maphash.Seed
	steps    int // that are left
}

// A respect has the values of each chain in one of the criteria.
type respect struct {
	values map[int][]string
	shared int // how often a value is that of an earlier chain too
}

// overlaps maps each of some chains to the first earlier one that matches some of the same
// connections. Matches can be contrived to defeat any search, so it may give up before it has all.
func overlaps(all []*listenerv3.FilterChain, chains []int) (earliest map[int]int, complete bool) {
	if len(chains) < 2 {
		return nil, true
	}
	const steps, stepsPerValue = 1 << 20, 30
	s := overlapSearch{earliest: map[int]int{}, searched: map[uint64]bool{}, seed: maphash.MakeSeed(), steps: steps}
	for _, chain := range chains {
		for i, values := range criteria(all[chain].GetFilterChainMatch()) {
			if i == len(s.respects) {
				s.respects = append(s.respects, respect{values: map[int][]string{}})
			}
			if len(values) == 0 {
				values = []string{""}
			}
			s.respects[i].values[chain] = values
			s.steps += stepsPerValue * len(values)
		}
	}
	for i := range s.respects {
		for _, group := range s.group(s.respects[i], chains) {
			s.respects[i].shared += len(group) - 1
		}
	}
	// The respect that tells most chains apart goes first.
	slices.SortStableFunc(s.respects, func(a, b respect) int { return a.shared - b.shared })
	s.search(chains, 0)
	return s.earliest, s.steps >= 0
}

// group lists, for each value, the chains that have it. They keep their order.
func (s *overlapSearch) group(r respect, chains []int) (groups [][]int) {
	byValue := map[string]int{}
	for _, chain := range chains {
		values := r.values[chain]
		s.steps -= len(values)
		for _, value := range values {
			if i, ok := byValue[value]; !ok {
				byValue[value], groups = len(groups), append(groups, []int{chain})
			} else if groups[i][len(groups[i])-1] != chain {
				groups[i] = append(groups[i], chain)
			}
		}
	}
	return groups
}

// search goes on with chains that share a value in each respect before next.
func (s *overlapSearch) search(chains []int, next int) {
	if next == len(s.respects) {
		for _, chain := range chains[1:] {
			if first, ok := s.earliest[chain]; !ok || chains[0] < first {
				s.earliest[chain] = chains[0]
			}
		}
		return
	}
	var name []byte
	for _, group := range s.group(s.respects[next], chains) {
		if len(group) < 2 || s.steps < 0 {
			continue
		}
		name = append(name[:0], byte(next))
		for _, chain := range group {
			name = binary.AppendUvarint(name, uint64(chain))
		}
		if sum := maphash.Bytes(s.seed, name); !s.searched[sum] {
			s.searched[sum] = true
			s.search(group, next+1)
		}
	}
}
