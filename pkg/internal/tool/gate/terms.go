package gate

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/shopspring/decimal"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// maxAmountDigits bounds an amount's length and its exponent, so that no sum is costly.
const maxAmountDigits = 60

// Setting is what a call is judged in, besides its pinned agent: the present config, and the session.
type Setting struct {
	Config *config.Config
	// Ref is the session's, or for a child session its root's.
	Ref  session.Ref
	User string
	// RootIncarnation is set only for a child session.
	RootIncarnation int
	// Metadata is needed only by a policy that binds to it.
	Metadata event.Metadata
}

// SettingOf leaves out the metadata.
func SettingOf(present *config.Config, head session.Head) Setting {
	root := head.Root()
	setting := Setting{Config: present, Ref: root.Ref, User: head.User}
	if head.Parent != nil {
		setting.RootIncarnation = root.Incarnation
	}
	return setting
}

var errNoUser = errors.New("it depends on the session's user, and this session has none")

// refusal is the denial of a call that fails its terms.
func refusal(cause error) string { return fmt.Sprintf("This call did not run, because %s.", cause) }

func (s Setting) valueOf(source config.Source) (any, error) {
	key, inMetadata := source.MetadataKey()
	switch {
	case inMetadata:
		if value := decodeExactly(s.Metadata[key]); value != nil && value != "" {
			return value, nil
		}
		return nil, fmt.Errorf("it depends on %q in the session's metadata, and this session has none", key)
	case source == config.BindTenant:
		return s.Ref.Tenant, nil
	case source == config.BindSession:
		return s.Ref.ID, nil
	case s.User == "":
		return nil, errNoUser
	default:
		return s.User, nil
	}
}

// bind overwrites the arguments that the session gives. If the pinned tool hides one from the model, it is set even if
// the present config no longer binds it.
func (s Setting) bind(tool config.Tool, request *session.CallRequest) error {
	sources := map[string]config.Source{}
	maps.Copy(sources, tool.Bind)
	maps.Copy(sources, s.Config.PresentPolicy(request.ToolName).Bind)
	if len(sources) == 0 {
		return nil
	}
	values := argumentsOf(request.Arguments)
	if values == nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(sources)) {
		value, err := s.valueOf(sources[name])
		if err != nil {
			return err
		}
		values[name] = value
		request.Bound = append(request.Bound, name)
	}
	encoded, err := plainjson.Marshal(values)
	if err == nil {
		request.Arguments, err = plainjson.Canonical(encoded)
	}
	return err
}

// Terms works out what the present config asks of a call. An error denies the call, and is for the model.
func (s Setting) Terms(
	tool event.ToolName,
	arguments json.RawMessage,
	agentDefault event.Verdict,
) (session.Terms, error) {
	present := s.Config.PresentPolicy(tool)
	if !present.HasTerms() {
		return session.Terms{Dedupe: s.amongChildren(tool, present, arguments)}, nil
	}
	rules, err := compile(present.Approval, agentDefault)
	if err != nil {
		return session.Terms{}, err
	}
	terms := session.Terms{
		Approvers:          several(rules.approvers(arguments)),
		ApproversPastLimit: several(present.Approval.Approvers),
		Editable:           present.Approval.Editable,
		Binds:              len(present.Bind) > 0,
	}
	values := argumentsOf(arguments)
	if err := cmp.Or(checkLookalikes(present, values), s.checkBound(present, values)); err != nil {
		return terms, err
	}
	for _, written := range present.Limits {
		limit, err := s.Limit(tool.Name, written, arguments)
		if err == nil {
			limit.Amount, err = amountOf(written, values)
		}
		if err != nil {
			return terms, err
		}
		terms.Limits = append(terms.Limits, limit)
	}
	if present.DedupeScope == "" {
		terms.Dedupe = s.amongChildren(tool, present, arguments)
		return terms, nil
	}
	holder, err := s.subject(present.DedupeScope)
	id := ids.Digest("dedupe", present.DedupeScope, holder, valuesKey(tool.Name, present.DedupeBy, arguments))
	terms.Dedupe = &session.WideDedupe{ID: id, For: present.HoldsKeysFor()}
	return terms, cmp.Or(err, checkIdentified(present.DedupeBy, arguments))
}

// amongChildren widens a session's dedupe key to all the children below one root. Each call to an agent has a new
// session, so a parent that asked twice would otherwise have the action done twice.
func (s Setting) amongChildren(
	tool event.ToolName, present config.ToolPolicy, arguments json.RawMessage,
) *session.WideDedupe {
	if s.RootIncarnation == 0 || len(present.DedupeBy) == 0 {
		return nil
	}
	values := valuesKey(tool.Name, present.DedupeBy, arguments)
	id := ids.Digest("dedupe", "root", s.Ref.ID, fmt.Sprint(s.RootIncarnation), values)
	return &session.WideDedupe{ID: id, For: present.HoldsKeysFor()}
}

// checkIdentified refuses a call that gives none of the arguments which choose its counter. All such calls would share
// one, whoever they are for.
func checkIdentified(names []string, arguments json.RawMessage) error {
	values := argumentsOf(arguments)
	if slices.ContainsFunc(names, func(name string) bool { return values[name] != nil }) {
		return nil
	}
	return fmt.Errorf("calls are told apart by %s, so that must be given", strings.Join(names, " or "))
}

func several(approvers int) int {
	if approvers > 1 {
		return approvers
	}
	return 0
}

// subject tells a user from the tenant's others. A tenant or a session needs nothing, since its counters are its own.
func (s Setting) subject(per string) (string, error) {
	switch {
	case per != config.PerUser:
		return "", nil
	case s.User == "":
		return "", errNoUser
	default:
		return s.User, nil
	}
}

// Limit finds the counter of a limit for some arguments. It leaves out the amount, and fails if the user or the
// argument that the limit is per is missing.
func (s Setting) Limit(toolName string, written config.Limit, arguments json.RawMessage) (session.Limit, error) {
	subject, err := s.subject(written.Per)
	if name, isArgument := written.PerArgument(); isArgument {
		subject = valuesKey(toolName, []string{name}, arguments)
		err = checkIdentified([]string{name}, arguments)
	}
	return session.Limit{
		Subject:     ids.Digest(toolName, written.Sum, written.Per, string(written.Period), subject),
		InSession:   written.Per == config.PerSession,
		Period:      written.Period,
		Max:         written.Max,
		Asks:        written.Then == event.Ask,
		Description: written.String(),
	}, err
}

func amountOf(limit config.Limit, values map[string]any) (decimal.Decimal, error) {
	if limit.Sum == "" {
		return decimal.NewFromInt(1), nil
	}
	if number, isNumber := values[limit.Sum].(json.Number); isNumber && len(number) <= maxAmountDigits {
		amount, err := decimal.NewFromString(string(number))
		isOrdinary := amount.Exponent() <= maxAmountDigits && amount.Exponent() >= -maxAmountDigits
		if err == nil && isOrdinary && !amount.IsNegative() {
			return amount, nil
		}
	}
	return decimal.Zero, fmt.Errorf(
		"%s counts toward a limit, so it must be given, as a number of 0 or more with at most %d digits",
		limit.Sum, maxAmountDigits,
	)
}

// checkBound fails only if the config has changed since the arguments were bound.
func (s Setting) checkBound(present config.ToolPolicy, values map[string]any) error {
	for _, name := range present.Bound() {
		wanted, err := s.valueOf(present.Bind[name])
		if err != nil {
			return err
		}
		if !reflect.DeepEqual(wanted, values[name]) {
			return fmt.Errorf("%s now comes from the session; make the call again", name)
		}
	}
	return nil
}

// checkLookalikes refuses Amount beside amount. Many JSON decoders, Go's among them, would read either as the other.
func checkLookalikes(present config.ToolPolicy, values map[string]any) error {
	guarded := present.GuardedArguments()
	for given := range values {
		i := slices.IndexFunc(guarded, func(name string) bool { return strings.EqualFold(name, given) })
		if i >= 0 && !slices.Contains(guarded, given) {
			return fmt.Errorf("the argument %q could be mistaken for another; leave it out", given)
		}
	}
	return nil
}
