package api

import (
	"cmp"
	"context"
	"net/url"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

const metadataPrefix = "metadata."

type searchRequest struct {
	InTenant
	InList
	User   string         `query:"user" doc:"Only this end user's sessions."`
	Agent  string         `query:"agent" maxLength:"128" doc:"Only this agent's."`
	Status session.Status `query:"status" enum:"idle,running,waiting"`
	From   string         `query:"from" maxLength:"64" doc:"Only those opened at this UTC date, or RFC 3339 time, or later."`
	To     string         `query:"to" maxLength:"64" doc:"Only those opened before this."`
}

type metadataKey struct{}

// takeMetadata moves each metadata.KEY from the query to the context. huma refuses a parameter that it does not know,
// and a struct tag cannot name one by its prefix.
func takeMetadata(request huma.Context, next func(huma.Context)) {
	r, _ := humago.Unwrap(request)
	query, err := url.ParseQuery(r.URL.RawQuery)
	metadata := url.Values{}
	for name, values := range query {
		if key, isMetadata := strings.CutPrefix(name, metadataPrefix); isMetadata && err == nil {
			metadata[key] = values
			delete(query, name)
		}
	}
	if len(metadata) > 0 {
		r.URL.RawQuery = query.Encode()
	}
	next(huma.WithValue(request, metadataKey{}, metadata))
}

func (in *searchRequest) filter(metadata url.Values) (ledger.Filter, error) {
	from, fromErr := readTime("from", in.From, time.Time{})
	to, toErr := readTime("to", in.To, time.Time{})
	filter := ledger.Filter{
		Tenant: in.Tenant, User: in.User, Agent: in.Agent, Status: in.Status, From: from, To: to,
		Metadata: map[string]string{},
	}
	for key, values := range metadata {
		if len(values) > 1 {
			return filter, apierr.Invalid(metadataPrefix+apierr.Shorten(key), "give one value; search once for each")
		}
		filter.Metadata[key] = values[0]
	}
	err := cmp.Or(in.check(), ids.CheckUser(in.User), fromErr, toErr)
	if err == nil && in.From != "" && in.To != "" && !from.Before(to) {
		err = errEmptyPeriod
	}
	return filter, err
}

func (s *Server) listSessions(ctx context.Context, in *searchRequest) (*reply[List[Session]], error) {
	filter, err := in.filter(ctx.Value(metadataKey{}).(url.Values))
	if err == nil && len(filter.Metadata) > 0 {
		filter.TermsAreComplete, err = s.Backfill.IsDone(ctx)
	}
	if err != nil {
		return nil, err
	}
	found, next, err := s.Engine.Ledger.Search(ctx, filter, in.page())
	list := List[Session]{Data: []Session{}, NextCursor: plainjson.OrNull(next)}
	for _, one := range found {
		list.Data = append(list.Data, sessionOf(one.Head, one.Details))
	}
	return ok(list, err)
}
