package awstest

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/turnbook/turnbook/internal/stackspec"
)

// Meter counts what DynamoDB would charge for, from the requests and answers on the wire.
type Meter struct {
	mu     sync.Mutex
	stored map[string]WireItem
	used   Capacity
}

// Capacity is what some calls have used.
type Capacity struct {
	WriteUnits, ReadUnits int
	// StoredBytes is how much the table and its indexes have grown, without the items that expire.
	StoredBytes int
}

// Take returns what has been used since it was last called.
func (m *Meter) Take() (used Capacity) {
	m.mu.Lock()
	defer m.mu.Unlock()
	used, m.used = m.used, Capacity{}
	return used
}

// Items returns what the calls have left in the table.
func (m *Meter) Items() []WireItem {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(m.stored)), func(item WireItem) bool { return item == nil })
}

// Count adds one call. target is its X-Amz-Target header.
func (m *Meter) Count(target string, request, response []byte) {
	type change struct{ Item, Key WireItem }
	var asked struct {
		change
		TransactItems []struct{ Put, Delete *change }
	}
	var answered struct {
		Item  WireItem
		Items []WireItem
	}
	_ = json.Unmarshal(request, &asked)
	_ = json.Unmarshal(response, &answered)

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stored == nil {
		m.stored = map[string]WireItem{}
	}
	switch _, operation, _ := strings.Cut(target, "."); operation {
	case "PutItem", "DeleteItem":
		m.write(asked.Item, asked.Key, 1)
	case "TransactWriteItems":
		for _, action := range asked.TransactItems {
			if action.Put != nil {
				m.write(action.Put.Item, nil, 2)
			} else {
				m.write(nil, action.Delete.Key, 2)
			}
		}
	default:
		size := answered.Item.size()
		for _, item := range answered.Items {
			size += item.size()
		}
		m.used.ReadUnits += units(size, 4096)
	}
}

func units(size, unit int) int { return max(1, (size+unit-1)/unit) }

// write pays for the larger of the item and the one that it replaces, and for each index entry that comes or goes.
func (m *Meter) write(item, deleted WireItem, rate int) {
	key := item.text(stackspec.PartitionKey, stackspec.SortKey) + deleted.text(stackspec.PartitionKey, stackspec.SortKey)
	old := m.stored[key]
	m.stored[key] = item
	m.used.WriteUnits += rate * units(max(item.size(), old.size()), 1024)
	m.used.StoredBytes += item.storedBytes() - old.storedBytes()
	for _, index := range indexes {
		if was, is := old.text(index...), item.text(index...); was != is {
			m.used.WriteUnits += min(1, len(was)) + min(1, len(is))
		}
	}
}

var indexes = [][]string{{stackspec.DueShard, stackspec.DueAt}, {stackspec.ListKey, stackspec.ListOrder}}

// WireItem is an item in DynamoDB's own JSON.
type WireItem map[string]struct {
	S string `json:",omitempty"`
	N string `json:",omitempty"`
	B []byte `json:",omitempty"`
}

func (item WireItem) size() (bytes int) {
	for name, value := range item {
		bytes += len(name) + len(value.S) + len(value.B)
		if value.N != "" {
			bytes += (len(value.N)+1)/2 + 1
		}
	}
	return bytes
}

func (item WireItem) text(names ...string) (joined string) {
	for _, name := range names {
		joined += item[name].S + item[name].N
	}
	return joined
}

// storedBytes is the size of a lasting item and of its index entries, with the overhead that DynamoDB adds to each.
func (item WireItem) storedBytes() int {
	const overhead = 100
	if item == nil || item.text(stackspec.ExpiresAt) != "" {
		return 0
	}
	bytes := item.size() + overhead
	for _, index := range indexes {
		if entry := item.text(index...); entry != "" {
			bytes += len(entry+item.text(stackspec.PartitionKey, stackspec.SortKey)) + overhead
		}
	}
	return bytes
}
