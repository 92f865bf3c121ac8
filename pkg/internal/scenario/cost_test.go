//go:build aws

package scenario

import (
	"bytes"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/assert"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/awstest"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store/dynamo"
)

// meteredClient counts the units of each call that it makes.
type meteredClient struct {
	next  aws.HTTPClient
	meter *awstest.Meter
}

func meteredAccount() (aws.Config, *awstest.Meter) {
	account := awstest.Config()
	meter := &awstest.Meter{}
	account.HTTPClient = meteredClient{account.HTTPClient, meter}
	return account, meter
}

func (m meteredClient) Do(request *http.Request) (*http.Response, error) {
	var sent bytes.Buffer
	request.Body = io.NopCloser(io.TeeReader(request.Body, &sent))
	response, err := m.next.Do(request)
	if err != nil {
		return nil, err
	}
	content, err := io.ReadAll(response.Body)
	_ = response.Body.Close()
	response.Body = io.NopCloser(bytes.NewReader(content))
	m.meter.Count(request.Header.Get("X-Amz-Target"), sent.Bytes(), content)
	return response, err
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
			meter.Take()
			hops := w.invoked(workers...)
			// On AWS no hop can count on the memory of the one before.
			w.tune(func(k *knobs) { k.isCold = true })
			turn := w.send("Where is it?")
			pass(time.Second)
			used := meter.Take()
			writes, reads := used.WriteUnits, used.ReadUnits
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
