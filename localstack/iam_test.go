//go:build aws

package localstack

import (
	"bytes"
	"encoding/json"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/awstest"
)

// access is an action on a resource. In a grant, the resource may hold wildcards.
type access struct{ action, resource string }

// role stands between one function and the emulator, which enforces no IAM, and refuses what the template does not
// grant.
type role struct {
	endpoint string
	grants   []access
	// account is the region and account part of an ARN.
	account string

	mu           sync.Mutex
	used, denied map[access]bool
	// observe, if set, is told of each call that the emulator has answered.
	observe func(awsCall)
}

// newRole sends invocations of Lambda tools to their own handler, since the emulator can run no function.
func newRole(t testing.TB, tmpl *template, roleID string, lambdaTools http.Handler) *role {
	r := &role{used: map[access]bool{}, denied: map[access]bool{}}
	for _, policy := range propertiesOf[policyProperties](t, tmpl, "AWS::IAM::Policy") {
		for _, statement := range policy.PolicyDocument.Statement {
			if policy.Roles[0].Ref != roleID || isLogging(statement.Action) {
				continue
			}
			require.Equal(t, "Allow", statement.Effect)
			for _, action := range asList(statement.Action) {
				for _, resource := range asList(statement.Resource) {
					r.grants = append(r.grants, access{action.(string), tmpl.value(t, resource)})
				}
			}
		}
	}
	r.account = strings.Join(strings.Split(tmpl.value(t, tmpl.Outputs["OperatorKeySecretArn"].Value), ":")[3:5], ":")

	emulator, err := url.Parse(*awstest.Config().BaseEndpoint)
	require.NoError(t, err)
	proxy := &httputil.ReverseProxy{
		Rewrite:  func(out *httputil.ProxyRequest) { out.SetURL(emulator) },
		ErrorLog: log.New(io.Discard, "", 0),
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		if err != nil {
			return
		}
		request.Body = io.NopCloser(bytes.NewReader(body))
		switch {
		case !r.allows(r.needs(request, body)):
			http.Error(w, `{"__type": "AccessDeniedException"}`, http.StatusForbidden)
		case invocation.MatchString(request.URL.Path):
			lambdaTools.ServeHTTP(w, request)
		default:
			r.forward(w, request, body, proxy)
		}
	}))
	t.Cleanup(server.Close)
	r.endpoint = server.URL
	return r
}

// awsCall is one call to the emulator. Its target is empty for S3.
type awsCall struct {
	span
	target            string
	request, response []byte
}

func (r *role) forward(w http.ResponseWriter, request *http.Request, body []byte, emulator http.Handler) {
	r.mu.Lock()
	observe := r.observe
	r.mu.Unlock()
	if observe == nil {
		emulator.ServeHTTP(w, request)
		return
	}
	began := time.Now()
	answer := httptest.NewRecorder()
	emulator.ServeHTTP(answer, request)
	observe(awsCall{span{began, time.Now()}, request.Header.Get("X-Amz-Target"), body, answer.Body.Bytes()})
	maps.Copy(w.Header(), answer.Header())
	w.WriteHeader(answer.Code)
	_, _ = w.Write(answer.Body.Bytes())
}

// span is a stretch of time.
type span struct{ from, to time.Time }

var invocation = regexp.MustCompile(`^/2015-03-31/functions/(.+)/invocations$`)

// needs says what IAM would check for a request.
func (r *role) needs(request *http.Request, body []byte) []access {
	var call struct {
		TableName, IndexName, QueueURL, SecretID, Name string
		Entries                                        []struct{ EventBusName string }
		TransactItems                                  []map[string]struct{ TableName string }
	}
	_ = json.Unmarshal(body, &call)
	service, operation, _ := strings.Cut(request.Header.Get("X-Amz-Target"), ".")
	arn := func(service, resource string) string { return "arn:aws:" + service + ":" + r.account + ":" + resource }
	switch {
	case operation == "TransactWriteItems":
		var all []access
		for _, item := range call.TransactItems {
			for kind, target := range item {
				all = append(all, access{"dynamodb:" + kind + "Item", arn("dynamodb", "table/"+target.TableName)})
			}
		}
		return all
	case strings.HasPrefix(service, "DynamoDB"):
		return []access{
			{
				"dynamodb:" + operation,
				arn("dynamodb", strings.TrimSuffix("table/"+call.TableName+"/index/"+call.IndexName, "/index/")),
			},
		}
	case invocation.MatchString(request.URL.Path):
		return []access{
			{"lambda:InvokeFunction", arn("lambda", "function:"+invocation.FindStringSubmatch(request.URL.Path)[1])},
		}
	case operation == "DescribeEventBus":
		return []access{{"events:" + operation, arn("events", "event-bus/"+call.Name)}}
	case service == "AWSEvents":
		return []access{{"events:" + operation, arn("events", "event-bus/"+call.Entries[0].EventBusName)}}
	case service == "AmazonSQS":
		return []access{{"sqs:" + strings.TrimSuffix(operation, "Batch"), arn("sqs", path.Base(call.QueueURL))}}
	case service == "secretsmanager" && strings.HasPrefix(call.SecretID, "arn:"):
		return []access{{"secretsmanager:" + operation, call.SecretID}}
	case service == "secretsmanager":
		return []access{{"secretsmanager:" + operation, arn("secretsmanager", "secret:"+call.SecretID+"-AbCdEf")}}
	case request.URL.Query().Has("list-type"):
		return []access{{"s3:ListBucket", "arn:aws:s3:::" + strings.Trim(request.URL.Path, "/")}}
	default:
		return []access{
			{"s3:" + request.URL.Query().Get("x-id"), "arn:aws:s3:::" + strings.TrimPrefix(request.URL.Path, "/")},
		}
	}
}

var wildcards = strings.NewReplacer(`\*`, ".*", `\?`, ".")

func (r *role) allows(needs []access) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, need := range needs {
		i := slices.IndexFunc(r.grants, func(grant access) bool {
			return grant.action == need.action &&
				regexp.MustCompile("^"+wildcards.Replace(regexp.QuoteMeta(grant.resource))+"$").MatchString(need.resource)
		})
		if i < 0 {
			r.denied[need] = true
			return false
		}
		r.used[r.grants[i]] = true
	}
	return true
}

// record returns the calls that were refused, and the actions that were granted and never needed.
func (r *role) record() (denied []access, unused []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, grant := range r.grants {
		if !slices.ContainsFunc(
			slices.Collect(maps.Keys(r.used)),
			func(used access) bool { return used.action == grant.action },
		) {
			unused = append(unused, grant.action)
		}
	}
	return slices.Collect(maps.Keys(r.denied)), unused
}
