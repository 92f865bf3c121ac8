package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/admit"
	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/batch"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

// maxItemsPerRequest keeps a request well within API Gateway's time limit.
const maxItemsPerRequest = 5000

const notOpenAIBatch = "input_file_id: this is not OpenAI's Batch API, and takes no files; " +
	"send agent and items, or use turnbook batch"

// BatchRequest makes a batch, or adds items to the one with its id.
type BatchRequest struct {
	ID           string             `json:"id,omitempty" doc:"Without one, it follows from the Idempotency-Key, or is made up."`
	Agent        string             `json:"agent" minLength:"1" maxLength:"128"`
	OutputSchema json.RawMessage    `json:"output_schema,omitempty" doc:"A JSON Schema that each answer must match."`
	Notify       []string           `json:"notify,omitempty" doc:"Targets that hear of the batch's end, besides its agent's. Only the first request's count."`
	Items        []BatchItemRequest `json:"items" minItems:"1" nullable:"false" doc:"At most 5,000 in one request."`
}

// BatchItemRequest is one input of a batch.
type BatchItemRequest struct {
	Key      string         `json:"key" minLength:"1" doc:"Your name for it, unique in the batch."`
	Input    Input          `json:"input"`
	User     string         `json:"user,omitempty"`
	Metadata event.Metadata `json:"metadata,omitempty" doc:"It is its session's and its turn's."`
}

// InBatch is the part of a request that names a batch.
type InBatch struct {
	InTenant
	BatchID string `path:"batch"`
}

func (in InBatch) check() error { return cmp.Or(in.InTenant.check(), ids.Check("id", in.BatchID)) }

func (s *Server) routeBatches(api huma.API) {
	const all, one = "/v1/batches", "/v1/batches/{batch}"
	route(api, huma.Operation{
		OperationID: "add-to-batch", Method: http.MethodPost, Path: all, Summary: "Make a batch, or add items to it",
		Description: "An item whose key the batch already has is not run again. This is not OpenAI's Batch API.",
	}, s.addToBatch)
	route(api, operation("list-batches", http.MethodGet, all, "List batches, newest first"), s.listBatches)
	route(api, operation("get-batch", http.MethodGet, one, "Read a batch's counts and cost"), onBatch(s.Batches.Get))
	route(api, operation("cancel-batch", http.MethodPost, one+"/cancel", "Cancel the items that have not ended"),
		onBatch(s.Batches.Cancel))
	route(api, operation("delete-batch", http.MethodDelete, one, "Delete a batch that has ended; its sessions stay"),
		onBatch(s.Batches.Delete))
	route(api, operation("retry-batch", http.MethodPost, one+"/retry", "Try the failed items again"), s.retryBatch)

	lines := responses[batch.Result](api, map[int]string{200: "One on each line, by key."})
	lines["200"].Content = map[string]*huma.MediaType{linesType: lines["200"].Content[jsonType]}
	results := operation("read-batch-results", http.MethodGet, one+"/results", "Download results as JSON Lines")
	results.Responses = lines
	route(api, results, s.readBatchResults)
}

func summarized(found *batch.Batch, err error) (*reply[batch.Summary], error) {
	if err != nil {
		return nil, err
	}
	return ok(found.Summary(), nil)
}

func onBatch(
	act func(ctx context.Context, tenant, id string) (*batch.Batch, error),
) func(context.Context, *InBatch) (*reply[batch.Summary], error) {
	return func(ctx context.Context, in *InBatch) (*reply[batch.Summary], error) {
		if err := in.check(); err != nil {
			return nil, err
		}
		return summarized(act(ctx, in.Tenant, in.BatchID))
	}
}

func (s *Server) addToBatch(ctx context.Context, in *struct {
	InTenant
	IdempotencyKey string `header:"Idempotency-Key" doc:"Makes a request without an id safe to repeat."`
	Body           BatchRequest
},
) (*reply[batch.Summary], error) {
	addition := batch.Addition{
		Tenant: in.Tenant, Agent: in.Body.Agent, OutputSchema: in.Body.OutputSchema, Notify: in.Body.Notify,
		ID: cmp.Or(in.Body.ID, "batch_"+ids.Digest(in.Tenant, cmp.Or(in.IdempotencyKey, rand.Text()))),
	}
	if err := (InBatch{in.InTenant, addition.ID}).check(); err != nil {
		return nil, err
	}
	if len(in.Body.Items) > maxItemsPerRequest {
		const format = "this is over the limit of %d in one request; post the rest to the same id"
		return nil, apierr.Invalid("items", format, maxItemsPerRequest)
	}
	for i, item := range in.Body.Items {
		input, err := turns.ReadInput(fmt.Sprintf("items[%d].input", i), item.Input.RawMessage)
		if err != nil {
			return nil, err
		}
		addition.Items = append(addition.Items, batch.Item{
			Key: item.Key, Input: input, User: item.User, Metadata: item.Metadata,
		})
	}
	return summarized(s.Batches.Add(admit.Exempt(ctx), addition))
}

func (s *Server) listBatches(ctx context.Context, in *struct {
	InTenant
	InList
},
) (*reply[List[batch.Summary]], error) {
	if err := in.check(); err != nil {
		return nil, err
	}
	ids, next, err := s.Batches.List(ctx, in.Tenant, in.page())
	if err != nil {
		return nil, err
	}
	return ok(gather(ids, next, func(id string) ([]batch.Summary, error) {
		found, err := s.Batches.Get(ctx, in.Tenant, id)
		// The index may still list a batch that was deleted.
		if found.IsDeleted {
			return nil, nil
		}
		return one(found.Summary(), err)
	}))
}

func (s *Server) retryBatch(ctx context.Context, in *struct {
	InBatch
	IdempotencyKey string `header:"Idempotency-Key" doc:"Keeps a repeated request from trying an item once more."`
},
) (*reply[batch.Summary], error) {
	if err := in.check(); err != nil {
		return nil, err
	}
	return summarized(s.Batches.Retry(ctx, in.Tenant, in.BatchID, ids.Digest(cmp.Or(in.IdempotencyKey, rand.Text()))))
}

func (s *Server) readBatchResults(ctx context.Context, in *struct {
	InBatch
	Key    string         `query:"key" doc:"Only this item."`
	Status session.Status `query:"status" enum:"queued,running,waiting,completed,failed,cancelled" doc:"Only the items with this status."`
},
) (*huma.StreamResponse, error) {
	if err := cmp.Or(in.check(), turns.CheckKey("key", in.Key)); err != nil {
		return nil, err
	}
	found, err := s.Batches.Get(ctx, in.Tenant, in.BatchID)
	if err != nil {
		return nil, err
	}
	if in.Key == "" {
		return downloadLines(ctx, found.ID, s.Batches.Results(ctx, found, in.Status))
	}
	result, err := s.Batches.Result(ctx, found, in.Key)
	return download(linesType, found.ID+".jsonl", func(_ context.Context, out io.Writer) error {
		if cmp.Or(in.Status, result.Status) != result.Status {
			return nil
		}
		return huma.DefaultJSONFormat.Marshal(out, result)
	}), err
}
