package schema

import (
	"errors"
	"maps"
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// This file follows the links between compiled schemas.

// maxFanOut is how many schemas may apply to one value. Thirty $defs that each use the next twice would make a billion.
const maxFanOut = 100_000

var errFanOut = errors.New(
	"with each $ref written out, it is over the limit of 100,000 schemas for one value; " +
		"use fewer levels of allOf, anyOf and oneOf",
)

type node = jsonschema.Schema

// forSameValue returns the schemas that a schema applies to its own value.
func forSameValue(n *node) []*node {
	linked := slices.Concat(n.AllOf, n.AnyOf, n.OneOf, []*node{n.Ref, n.RecursiveRef, n.Not, n.If, n.Then, n.Else})
	linked = slices.AppendSeq(linked, maps.Values(n.DependentSchemas))
	if n.DynamicRef != nil {
		linked = append(linked, n.DynamicRef.Ref)
	}
	for _, dependency := range n.Dependencies {
		linked = append(linked, nodesIn(dependency)...)
	}
	return slices.DeleteFunc(linked, isAbsent)
}

// forMembers returns the schemas that a schema applies to what is inside its value.
func forMembers(n *node) []*node {
	linked := slices.Concat(
		nodesIn(n.AdditionalProperties), nodesIn(n.Items), nodesIn(n.AdditionalItems), n.PrefixItems,
		[]*node{n.PropertyNames, n.UnevaluatedProperties, n.Contains, n.Items2020, n.UnevaluatedItems, n.ContentSchema},
	)
	linked = slices.AppendSeq(linked, maps.Values(n.Properties))
	linked = slices.AppendSeq(linked, maps.Values(n.PatternProperties))
	return slices.DeleteFunc(linked, isAbsent)
}

func isAbsent(n *node) bool { return n == nil }

// nodesIn reads a keyword that may hold a schema, a list of them, or something else.
func nodesIn(keyword any) []*node {
	if one, isOne := keyword.(*node); isOne {
		return []*node{one}
	}
	list, _ := keyword.([]*node)
	return list
}

// reachable returns some schemas and all that they lead to, each once.
func reachable(starts []*node) (all []*node) {
	seen := map[*node]bool{}
	for queue := starts; len(queue) > 0; queue = queue[1:] {
		if n := queue[0]; !seen[n] {
			seen[n] = true
			all = append(all, n)
			queue = append(queue, forSameValue(n)...)
			queue = append(queue, forMembers(n)...)
		}
	}
	return all
}

// fanOuts has, for each schema, how many it applies to one value, itself included. A count stops just past the limit.
type fanOuts map[*node]int

func (f fanOuts) of(n *node) int {
	if known, isKnown := f[n]; isKnown {
		return known
	}
	// This ends a cycle of references, as the library does.
	f[n] = 1
	count := 1
	for _, linked := range forSameValue(n) {
		count = min(count+f.of(linked), maxFanOut+1)
	}
	f[n] = count
	return count
}

func checkFanOut(all []*node) error {
	counts := fanOuts{}
	for _, n := range all {
		if counts.of(n) > maxFanOut {
			return errFanOut
		}
	}
	return nil
}
