// Package prom reads history and live usage from Prometheus, or from a server
// with its query API.
package prom

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/plumb-vpa/plumb/kube"
)

// Client runs queries, and decodes each reply one series at a time.
type Client struct {
	Schema
	base    *url.URL
	http    *http.Client
	timeout time.Duration
}

type point struct {
	at    int64
	value float64
}

// series is valid only during the call that receives it.
type series struct {
	Labels map[string]string `json:"metric"`
	Points points            `json:"values"`
	Single point             `json:"value"`
}

type points []point

// tooLarge is a query that the server refused for its size.
type tooLarge struct {
	error
	series bool // for the number of series, which no shorter time span lowers for sure
}

var (
	// The limits of Prometheus, VictoriaMetrics, Mimir and Thanos, as they word them.
	sizeRefusal   = regexp.MustCompile(`(?i)too many|exceed|not enough memory|search\.max|limit .*violated|cannot select more`)
	seriesRefusal = regexp.MustCompile(`(?i)maxUniqueTimeseries|maxResponseSeries|number of (matching time)?series|series limit|max-series`)
)

// query evaluates expr at from, from+step and so on up to to, or only at to if
// step is zero. A tooLarge error comes before any series; others may come after.
func (c *Client) query(ctx context.Context, expr string, from, to, step int64, each func(*series)) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	address, params := c.base.JoinPath("api/v1/query"), c.base.Query()
	params.Set("query", expr)
	if step == 0 {
		params.Set("time", strconv.FormatInt(to, 10))
	} else {
		address = c.base.JoinPath("api/v1/query_range")
		params.Set("start", strconv.FormatInt(from, 10))
		params.Set("end", strconv.FormatInt(to, 10))
		params.Set("step", strconv.FormatInt(step, 10))
	}
	// Thanos and VictoriaMetrics would otherwise answer from some of their stores.
	// The latter would also move the times, and hide the last 30 seconds.
	address.RawQuery = params.Encode() + "&partial_response=false&deny_partial_response=1&nocache=1&latency_offset=1ms"

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return errors.New("--prometheus-address is not a usable URL")
	}
	response, err := c.http.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("cannot reach Prometheus: %w", failure.Err) // the URL may hold a secret
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return refusal(response)
	}
	return decodeReply(response.Body, each)
}

// refusal quotes only the query API's own errors. A proxy's page may echo credentials.
func refusal(response *http.Response) error {
	code := response.StatusCode
	answered := fmt.Sprintf("the Prometheus server answered %d %s", code, http.StatusText(code))
	switch code {
	case http.StatusUnauthorized, http.StatusForbidden:
		return errors.New(answered + "; check the credentials and the tenant header")
	case http.StatusNotFound:
		return errors.New(answered + "; check the path in --prometheus-address")
	}
	var reply struct {
		Error string `json:"error"`
	}
	if json.UnmarshalRead(io.LimitReader(response.Body, 1<<16), &reply) != nil || code != http.StatusBadRequest && code != http.StatusUnprocessableEntity {
		return errors.New(answered)
	}
	err := fmt.Errorf("%s: %.400s", answered, reply.Error)
	if sizeRefusal.MatchString(reply.Error) {
		return tooLarge{err, seriesRefusal.MatchString(reply.Error)}
	}
	return err
}

func decodeReply(body io.Reader, each func(*series)) error {
	var reply struct {
		Status   string   `json:"status"`
		Partial  bool     `json:"isPartial"`
		Warnings []string `json:"warnings"`
		Data     struct {
			Result results `json:"result"`
		} `json:"data"`
	}
	reply.Data.Result.each = each
	if err := json.UnmarshalRead(body, &reply); err != nil {
		return fmt.Errorf("the Prometheus server's reply is cut short or is not a query result: %w", err)
	}
	for _, warning := range reply.Warnings {
		// Remarks on the query itself begin so. Any other warning is of missing data.
		reply.Partial = reply.Partial || !strings.HasPrefix(warning, "PromQL ")
	}
	if reply.Status != "success" || reply.Partial {
		return errors.New("the Prometheus server gave a partial or failed response")
	}
	return nil
}

type results struct{ each func(*series) }

func (r *results) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	var s series
	return kube.EachElement(decoder, func() error {
		clear(s.Labels)
		s.Points, s.Single = s.Points[:0], point{}
		if err := json.UnmarshalDecode(decoder, &s); err != nil {
			return err
		}
		if s.Single.usable() {
			s.Points = append(s.Points, s.Single)
		}
		if len(s.Points) > 0 {
			r.each(&s)
		}
		return nil
	})
}

func (p point) usable() bool { return p.at > 0 && p.value >= 0 && !math.IsInf(p.value, 0) }

func (p *points) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	return kube.EachElement(decoder, func() error {
		var next point
		err := next.UnmarshalJSONFrom(decoder)
		if next.usable() {
			*p = append(*p, next)
		}
		return err
	})
}

// UnmarshalJSONFrom reads [1700000000.5, "0.25"].
func (p *point) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	pair, err := decoder.ReadValue()
	if err != nil {
		return err
	}
	number := func(text []byte) (float64, error) {
		return strconv.ParseFloat(string(bytes.TrimFunc(text, func(r rune) bool { return r <= '"' || r == '[' || r == ']' })), 64)
	}
	left, right, _ := bytes.Cut(pair, []byte{','})
	at, timeErr := number(left)
	value, valueErr := number(right)
	*p = point{int64(at), value}
	return errors.Join(timeErr, valueErr)
}
