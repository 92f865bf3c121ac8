package scenario

import (
	"encoding/csv"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

func (w *world) report(query string, headers ...string) api.UsageReport {
	w.Helper()
	return get[api.UsageReport](w, "/v1/usage?"+query, headers...)
}

func (w *world) table(path string, headers ...string) [][]string {
	w.Helper()
	answer := w.do("GET", path, nil, headers...)
	require.Equal(w, http.StatusOK, answer.StatusCode, "%s", answer.body)
	rows, err := csv.NewReader(strings.NewReader(string(answer.body))).ReadAll()
	require.NoError(w, err)
	return rows
}

func TestTheBillHasEveryTurnAndCompactionAndOutlivesItsSession(t *testing.T) {
	runTimed(t, chat, agentsim.Quirks{}, func(w *world) {
		w.finish(w.send("hi"))
		w.lateUsageArrives()
		before := w.report("").Total
		w.finish(decode[api.Turn](w, http.StatusOK, w.do("POST", "/v1/sessions/s1/compact?wait=60", nil)))
		w.lateUsageArrives()
		w.billedExactly()
		total := w.report("").Total
		assert.Equal(w, api.UsageTotal{Usage: get[api.Session](w, "/v1/sessions/s1").Usage, Turns: 2}, total)
		assert.Greater(w, *total.Output, *before.Output)
		records := get[api.List[api.UsageRecord]](w, "/v1/usage/records").Data
		assert.Equal(w, event.CompactionTurn, records[len(records)-1].Kind)

		w.do("DELETE", "/v1/sessions/s1", nil)
		clear(w.sessions)
		pass(24 * time.Hour)
		require.True(w, decode[api.DeletedSession](w, http.StatusOK, w.do("DELETE", "/v1/sessions/s1", nil)).Purged)
		assert.Equal(w, total, w.report("").Total)
		assert.Equal(w, records, get[api.List[api.UsageRecord]](w, "/v1/usage/records").Data)
	})
}

func TestUsageThatArrivesInTheNextMonthLeavesTheClosedOneAsItWas(t *testing.T) {
	runOn(t, config.OpenAIAgents, chat, agentsim.Quirks{UsageDelay: 30 * time.Minute}, func(w *world) {
		pass(time.Until(time.Date(2000, 1, 31, 23, 50, 0, 0, time.UTC)))
		turn := w.finish(w.send("hi"))
		pass(15 * time.Minute)
		const january = "from=2000-01-01&to=2000-02-01&group_by=day"
		closed := w.report(january)
		assert.Equal(w, api.UsageTotal{Usage: usage.Usage{Status: usage.Pending}, Turns: 1, TurnsPending: 1}, closed.Total)

		for range 2 {
			pass(time.Hour)
			assert.Equal(w, closed, w.report(january))
			assert.Equal(w, api.UsageTotal{Usage: w.read(turn).Usage}, only(w, w.report("group_by=day").Data).UsageTotal)
			assert.Equal(w, api.UsageTotal{Usage: usageOf(agentsim.StepUsage), Turns: 1}, w.report("from=2000-01-01").Total)
		}
	})
}

func TestAReportIsGroupedAndReadsTotalsInPlaceOfTurns(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.deploy("agents:", "agents:\n  \"@sum\": {provider: main, model: \"=1+1\"}")
		for i := range 6 {
			w.finish(w.sendTo(fmt.Sprint("s", i), "hi", "user", []string{"ann", "-bob"}[i%2]))
			pass(8 * time.Hour)
		}
		w.do("POST", "/v1/sessions/s1/turns?wait=60", object{"agent": "@sum", "input": "hi"}, "Turnbook-Tenant", "acme")
		pass(time.Hour)

		items := w.store.items.Load()
		assert.Equal(w, "0.0078", *w.report("").Total.CostUSD)
		assert.EqualValues(w, 2, w.store.items.Load()-items, "one total for each day")

		assert.Equal(w, [][]string{
			strings.Fields(
				"day user input_tokens output_tokens cache_read_tokens cache_write_tokens reasoning_tokens cost_usd status " +
					"turns turns_pending turns_unknown",
			),
			strings.Split(
				"2000-01-01,'-bob,600,50,400,,10,0.0013,final,1,0,0",
				",",
			),
			strings.Split("2000-01-01,ann,1200,100,800,,20,0.0026,final,2,0,0", ","),
			strings.Split(
				"2000-01-02,'-bob,1200,100,800,,20,0.0026,final,2,0,0",
				",",
			),
			strings.Split("2000-01-02,ann,600,50,400,,10,0.0013,final,1,0,0", ","),
		}, w.table("/v1/usage?group_by=user,day", "Accept", "text/csv"))
		assert.EqualValues(w, 4, w.report("from=2000-01-01T09:00:00+01:00&to=2000-01-02T08:00:01Z").Total.Turns)

		everyone := w.table("/v1/usage?group_by=tenant&group_by=agent,model&format=csv")
		assert.Equal(w, []string{"acme", "'@sum", "'=1+1", "600", "50", "400", "", "10", ""}, everyone[1][:9])
		assert.Len(w, everyone, 3)
		assert.Len(w, w.report("group_by=tenant", "Turnbook-Tenant", "acme").Data, 1)
		w.refused(http.StatusForbidden, "forbidden", w.do("GET", "/v1/usage?group_by=tenant", nil, w.keyWith("usage")...))

		var paged []string
		for cursor := new(""); cursor != nil; {
			page := get[api.List[api.UsageRecord]](w, "/v1/usage/records?limit=4&cursor="+*cursor)
			for _, record := range page.Data {
				paged = append(paged, record.SessionID)
			}
			cursor = page.NextCursor
		}
		assert.Equal(w, strings.Fields("s0 s1 s2 s3 s4 s5"), paged)
		assert.Len(w, w.table("/v1/usage/records?format=csv&limit=4"), 7)

		for _, wrong := range []string{"group_by=week", "from=yesterday", "from=2000-01-02&to=2000-01-02"} {
			w.refused(http.StatusUnprocessableEntity, "invalid_request", w.do("GET", "/v1/usage?"+wrong, nil))
		}
	})
}

func TestATurnThatSettlesFromBeforeAPeriodHidesNoneThatIsPendingInIt(t *testing.T) {
	runOn(t, config.OpenAIAgents, chat, agentsim.Quirks{UsageDelay: 3 * time.Hour}, func(w *world) {
		for _, wait := range []time.Duration{22 * time.Hour, 25 * time.Hour} {
			pass(wait)
			w.finish(w.send("hi"))
		}
		pass(12 * time.Hour)
		assert.EqualValues(w, 1, w.report("from=2000-01-01T23:00:00Z&to=2000-01-03").Total.TurnsPending)
	})
}
