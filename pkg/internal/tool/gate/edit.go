package gate

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// SameArguments compares numbers by value, since most JSON libraries turn 59.90 into 59.9.
func SameArguments(a, b json.RawMessage) bool {
	return reflect.DeepEqual(plainNumbers(decodeExactly(a)), plainNumbers(decodeExactly(b)))
}

// HasArguments reports whether a call has at least some arguments, with the same values.
func HasArguments(arguments, some json.RawMessage) bool {
	all := argumentsOf(arguments)
	for name, wanted := range argumentsOf(some) {
		if !reflect.DeepEqual(plainNumbers(all[name]), plainNumbers(wanted)) {
			return false
		}
	}
	return true
}

// Edit takes an approver's arguments through the gate, as if the model had written them.
func (g *Gate) Edit(request event.ToolRequested, arguments json.RawMessage, setting Setting) (*session.Edit, error) {
	editable := setting.Config.PresentPolicy(request.ToolName).Approval.Editable
	if len(editable) == 0 || request.Runner == event.ByProvider {
		return nil, session.RefusedEdit("they differ from the call's, and this tool has no approval.editable")
	}
	merged, err := applyEdit(request, argumentsOf(arguments), editable)
	if err != nil {
		return nil, err
	}
	judged := g.Judge(provider.Call{Name: request.Name, Arguments: string(merged)}, setting)
	if judged.Verdict != event.Allow && judged.Verdict != event.Ask {
		return nil, session.RefusedEdit("the gate would tell the model: %s", strings.TrimSuffix(judged.Reason, "."))
	}
	return &session.Edit{Arguments: judged.Arguments, Terms: judged.Terms, DedupeKey: judged.DedupeKey}, nil
}

// applyEdit keeps the very bytes of the arguments that are not changed.
func applyEdit(request event.ToolRequested, wanted map[string]any, editable []string) (json.RawMessage, error) {
	merged := argumentsOf(request.Arguments)
	all := maps.Clone(merged)
	maps.Copy(all, wanted)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		before, had := merged[name]
		after, has := wanted[name]
		switch {
		case had == has && SameArguments(plainjson.Encode(before), plainjson.Encode(after)):
		case !slices.Contains(editable, name) || slices.Contains(request.Bound, name):
			return nil, session.RefusedEdit(
				"%q cannot be changed or left out; send all of the call's arguments, and change only %s",
				apierr.Shorten(name), strings.Join(editable, ", "),
			)
		case has:
			merged[name] = after
		default:
			delete(merged, name)
		}
	}
	return plainjson.Marshal(merged)
}
