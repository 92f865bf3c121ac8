//go:build aws

package scenario

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/assert"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/awstest"
	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store/dynamo"
)

type wireItem map[string]struct {
	S string `json:",omitempty"`
	N string `json:",omitempty"`
	B []byte `json:",omitempty"`
}

func (item wireItem) size() (bytes int) {
	for name, value := range item {
		bytes += len(name) + len(value.S) + len(value.B)
		if value.N != "" {
			bytes += (len(value.N)+1)/2 + 1
		}
	}
	return bytes
}

func (item wireItem) text(names ...string) (joined string) {
	for _, name := range names {
		joined += item[name].S + item[name].N
	}
	return joined
}

// unitMeter counts capacity units from the requests and answers on the wire, by DynamoDB's rules.
type unitMeter struct {
	next          aws.HTTPClient
	mu            sync.Mutex
	stored        map[string]wireItem
	writes, reads int
}

func meteredAccount() (aws.Config, *unitMeter) {
	account := awstest.Config()
	meter := &unitMeter{next: account.HTTPClient, stored: map[string]wireItem{}}
	account.HTTPClient = meter
	return account, meter
}

func (m *unitMeter) Do(request *http.Request) (*http.Response, error) {
	type change struct{ Item, Key wireItem }
	var asked struct {
		change
		TransactItems []struct{ Put, Delete *change }
	}
	var answered struct {
		Item  wireItem
		Items []wireItem
	}
	var sent bytes.Buffer
	request.Body = io.NopCloser(io.TeeReader(request.Body, &sent))
	response, err := m.next.Do(request)
	if err != nil {
		return nil, err
	}
	content, err := io.ReadAll(response.Body)
	_ = response.Body.Close()
	response.Body = io.NopCloser(bytes.NewReader(content))
	_ = json.Unmarshal(sent.Bytes(), &asked)
	_ = json.Unmarshal(content, &answered)

	m.mu.Lock()
	defer m.mu.Unlock()
	switch _, operation, _ := strings.Cut(request.Header.Get("X-Amz-Target"), "."); operation {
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
		m.reads += units(size, 4096)
	}
	return response, err
}

func units(size, unit int) int { return max(1, (size+unit-1)/unit) }

// write pays for the larger of the item and the one that it replaces, and for each index entry that comes or goes.
func (m *unitMeter) write(item, deleted wireItem, rate int) {
	key := item.text(stackspec.PartitionKey, stackspec.SortKey) + deleted.text(stackspec.PartitionKey, stackspec.SortKey)
	old := m.stored[key]
	m.stored[key] = item
	m.writes += rate * units(max(item.size(), old.size()), 1024)
	for _, index := range [][]string{{stackspec.DueShard, stackspec.DueAt}, {stackspec.ListKey, stackspec.ListOrder}} {
		if was, is := old.text(index...), item.text(index...); was != is {
			m.writes += min(1, len(was)) + min(1, len(is))
		}
	}
}

func TestAOneToolTurnKeepsToItsWriteUnitsReadUnitsAndHops(t *testing.T) {
	runOn(
		t,
		config.OpenAIChat,
		agentsim.Script(agentsim.Step{Calls: []agentsim.Call{trackCall}}, sayDone),
		agentsim.Quirks{},
		func(w *world) {
			account, meter := meteredAccount()
			w.store.Store = dynamo.New(account, awstest.NewTable(w.T))
			w.finish(w.sendTo("warm", "The first turn also stores the agent, and opens the bill."))
			pass(time.Second)

			workers := []session.Worker{session.StreamWorker, session.ToolWorker, session.JobWorker, session.NotifyWorker}
			writes := meter.writes
			reads := meter.reads
			hops := w.invoked(workers...)
			// On AWS no hop can count on the memory of the one before.
			w.tune(func(k *knobs) { k.isCold = true })
			turn := w.send("Where is it?")
			pass(time.Second)
			writes = meter.writes - writes
			reads = meter.reads - reads
			hops = w.invoked(workers...) - hops
			w.await(turn, session.Completed)
			w.Logf(
				"%d write units, %d read units, %d hops, %d SQS requests, %d invocations",
				writes,
				reads,
				hops,
				3*hops,
				1+hops,
			)
			assert.LessOrEqual(w, writes, 33)
			assert.LessOrEqual(w, reads, 14)
			assert.Positive(w, min(writes, reads), "the meter saw nothing")
			assert.Equal(w, 3, hops)
		},
	)
}
