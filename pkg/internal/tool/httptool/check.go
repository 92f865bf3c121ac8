package httptool

import (
	"context"
	"encoding/json"
	"io"
	"net/http"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/tool"
	"github.com/turnbook/turnbook/pkg/internal/tool/output"
)

// PrepareCheck builds the request that asks a tool's check how a call ended. Anything but a clear answer is unknown.
func (r Runner) PrepareCheck(ctx context.Context, call tool.Call) (tool.Prepared, error) {
	body, err := plainjson.Marshal(map[string]string{"call_id": call.CallID})
	if err != nil {
		return tool.Prepared{}, err
	}
	// A server that replays by this key would give the call's own answer, or the first check's for ever.
	call.IdempotencyKey = ""
	layout := Layout{Method: http.MethodPost, URL: call.Tool.Check.URL, ContentType: jsonType, Body: body}
	return r.prepare(ctx, call, call.Tool.Check, layout, readCheck)
}

func readCheck(_ context.Context, _ tool.Call, response *http.Response) session.Attempt {
	var answer struct {
		Status event.Outcome
		Output json.RawMessage
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, output.BodyBytes))
	if err != nil || response.StatusCode/100 != 2 || json.Unmarshal(body, &answer) != nil {
		return tool.Unknown("the check answered HTTP " + response.Status + ", without a status")
	}
	summary, isKnown := map[event.Outcome]string{
		event.OutcomeOK:    "The tool's own system says that the call succeeded.",
		event.OutcomeError: "The tool's own system says that the call did not take effect.",
	}[answer.Status]
	switch {
	case !isKnown:
		return tool.Unknown("the check could not say")
	case answer.Output == nil || string(answer.Output) == "null":
		return session.Attempt{Result: event.Result{Outcome: answer.Status, Output: summary}}
	default:
		return session.Attempt{Result: output.Join(answer.Status, output.Value(answer.Output)...)}
	}
}
