package schema

import (
	"errors"
	"net/url"
	"strconv"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

// This file bounds the work of compiling. The library's is quadratic in the number of schemas, and it spells out the
// path to each of them.

const (
	// maxParts counts objects and booleans wherever they are, since a $ref can make a schema of any of them.
	maxParts     = 10_000
	maxPathBytes = 2 << 20
	// maxLinks counts each $id, and each different reference. The library may go over the whole schema for each.
	maxLinks = 1000
)

var (
	errTooManyParts = errors.New(
		"it is over the limit of 10,000 objects and booleans; put what repeats under $defs, or describe less",
	)
	errTooManyLinks = errors.New("it is over the limit of 1,000 different $ref and $id; use fewer of them")
	errLongPaths    = errors.New("the paths to its parts are over the limit of 2 MiB; shorten its keys, or nest less")
	errTooDeep      = errors.New("it nests past the limit of 100 levels; move its inner parts to $defs")
)

// outline is what a pass over a decoded schema finds.
type outline struct {
	parts, pathBytes, ids int
	references            map[string]bool
	// dynamicAnchors has a URL fragment for each schema that a $dynamicRef may lead to.
	dynamicAnchors []string
}

func outlineOf(value any) (*outline, error) {
	if depthOf(value) > plainjson.MaxDepth {
		return nil, errTooDeep
	}
	o := &outline{references: map[string]bool{}}
	err := o.add(value, nil, 0)
	return o, err
}

func (o *outline) add(value any, path []string, pathBytes int) error {
	members, isObject := value.(map[string]any)
	items, isList := value.([]any)
	_, isBool := value.(bool)
	if isObject || isBool {
		o.parts++
	}
	if isObject || isBool || isList {
		o.pathBytes += pathBytes
	}
	o.addLinks(members, path)
	switch {
	case o.ids+len(o.references) > maxLinks:
		return errTooManyLinks
	case o.parts > maxParts:
		return errTooManyParts
	case o.pathBytes > maxPathBytes:
		return errLongPaths
	}
	for key, member := range members {
		if err := o.add(member, append(path, key), pathBytes+len("/")+len(key)); err != nil {
			return err
		}
	}
	for i, item := range items {
		key := strconv.Itoa(i)
		if err := o.add(item, append(path, key), pathBytes+len("/")+len(key)); err != nil {
			return err
		}
	}
	return nil
}

func (o *outline) addLinks(members map[string]any, path []string) {
	for _, keyword := range []string{"$ref", "$dynamicRef", "$recursiveRef"} {
		if target, isSet := members[keyword].(string); isSet {
			o.references[target] = true
		}
	}
	// Some generators give every property an $id that is only a fragment, which costs nothing.
	if id, isSet := members["$id"].(string); isSet && !strings.HasPrefix(id, "#") {
		o.ids++
	}
	if _, isAnchor := members["$dynamicAnchor"].(string); isAnchor {
		o.dynamicAnchors = append(o.dynamicAnchors, fragmentFor(path))
	}
}

var keyEscapes = strings.NewReplacer("~", "~0", "/", "~1")

func fragmentFor(path []string) string {
	steps := []string{"#"}
	for _, key := range path {
		steps = append(steps, url.PathEscape(keyEscapes.Replace(key)))
	}
	return strings.Join(steps, "/")
}

// depthOf counts the levels of objects and lists in a decoded document.
func depthOf(value any) int {
	deepest := 0
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			deepest = max(deepest, depthOf(item))
		}
	case map[string]any:
		for _, member := range value {
			deepest = max(deepest, depthOf(member))
		}
	default:
		return 0
	}
	return deepest + 1
}
