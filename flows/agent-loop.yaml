# A recording of responses-relay.
format: 1
turns:

- turn: 1  # recorded
  request: POST http://127.0.0.1:36777/v1/responses
  settings:
    model: stand-in
    stream: true
    include: []
    instructions: Plan by the tides.
    tools:
    - name: tide
      parameters: {properties: {harbour: {title: Harbour, type: string}}, required: [harbour], title: tide_args, type: object, additionalProperties: false}
      strict: true
      type: function
      description: Look up the next high tide.
  input:
  - user: When can we sail from each harbour?
    wire: {content: $user, role: user}
  reply:
  - reasoning: Step 1 is next.
    wire: {type: reasoning, id: rs_1, encrypted_content: sealed1, summary: [{type: summary_text, text: $reasoning}]}
  - call: tide
    arguments: '{"harbour": "Dover"}'
    wire: {type: function_call, id: fc_2, call_id: call_2, name: $call, arguments: $arguments, status: completed}
  wire:
    order: [model, stream, include, input, instructions, tools]
    headers: {Host: "127.0.0.1:36777", Accept-Encoding: "gzip, deflate, br, zstd", Connection: keep-alive, authorization: "Bearer redacted-0afecd75bba80737", accept: application/json, content-type: application/json, user-agent: "Agents/Python 0.28.0", x-stainless-lang: python, x-stainless-package-version: "3.76.1", x-stainless-os: Linux, x-stainless-arch: x64, x-stainless-runtime: CPython, x-stainless-runtime-version: "3.13.0", x-stainless-async: "async:asyncio", x-stainless-raw-response: stream, x-stainless-retry-count: "0", x-stainless-read-timeout: "30", Content-Length: auto}
    response_headers: {content-type: text/event-stream, Transfer-Encoding: chunked}
    outline: x3b182f41
    events:
    - {type: response.created, response: {id: resp_3, object: response, created_at: 1, model: stand-in, status: in_progress, previous_response_id: null, store: true, output: []}}
    - {type: response.output_item.added, output_index: 0, item: {$: reply.0}}
    - {type: response.output_item.done, output_index: 0, item: {$: reply.0}}
    - {type: response.output_item.added, output_index: 1, item: {$: reply.1}}
    - {type: response.output_item.done, output_index: 1, item: {$: reply.1}}
    - {type: response.completed, response: {id: resp_3, object: response, created_at: 1, model: stand-in, status: completed, previous_response_id: null, store: true, output: {$: reply}, usage: {input_tokens: 10, input_tokens_details: {cached_tokens: 0}, output_tokens: 5, output_tokens_details: {reasoning_tokens: 0}, total_tokens: 15}}}
    measured: {at: 1798184191.499, seconds: [0.001, 0.004, 0.006], comment: "relay: whole (first turn), 1 item, 423 B → 423 B, completed", facts: {truncated: false, kept: null, non_json_events: 0, non_utf8_events: 0, oversized_events: 0, first_event_seconds: 0.003345785999954387, output_tokens: 5, cached_tokens: 0, input_tokens: 10, error_message: null, error_type: null, error_code: null, why: null, outcome: completed, bytes_sent: 423, bytes_received: 423, items_sent: 1, items: 1, parent: null, resent: false, reason: "first turn", cause: "first turn", decision: whole, conversation: b6e70abd7deeda05aa5bd7cbb1e2494b, store: client, transport: http, api: responses, format: 1}}
  # end of turn

- turn: 2  # recorded
  after: 1
  input:
  - result: High tide in Dover is at 5:40.
    wire: {call_id: call_2, output: $result, type: function_call_output}
  reply:
  - reasoning: Step 2 is next.
    wire: {type: reasoning, id: rs_4, encrypted_content: sealed4, summary: [{type: summary_text, text: $reasoning}]}
  - call: tide
    arguments: '{"harbour": "Calais"}'
    wire: {type: function_call, id: fc_5, call_id: call_5, name: $call, arguments: $arguments, status: completed}
  wire:
    echo:
    - {id: {$: 1.reply.0.id}, summary: [{text: {$: 1.reply.0.summary.0.text}, type: summary_text}], type: reasoning, encrypted_content: {$: 1.reply.0.encrypted_content}}
    - {arguments: {$: 1.reply.1.arguments}, call_id: {$: 1.reply.1.call_id}, name: {$: 1.reply.1.name}, type: function_call, id: {$: 1.reply.1.id}, status: completed}
    outline: x3b182f41
    events:
    - {type: response.created, response: {id: resp_6, object: response, created_at: 1, model: stand-in, status: in_progress, previous_response_id: resp_3, store: true, output: []}}
    - {type: response.output_item.added, output_index: 0, item: {$: reply.0}}
    - {type: response.output_item.done, output_index: 0, item: {$: reply.0}}
    - {type: response.output_item.added, output_index: 1, item: {$: reply.1}}
    - {type: response.output_item.done, output_index: 1, item: {$: reply.1}}
    - {type: response.completed, response: {id: resp_6, object: response, created_at: 1, model: stand-in, status: completed, previous_response_id: resp_3, store: true, output: {$: reply}, usage: {input_tokens: 40, input_tokens_details: {cached_tokens: 30}, output_tokens: 5, output_tokens_details: {reasoning_tokens: 0}, total_tokens: 45}}}
    measured: {at: 1798184191.613, seconds: [0.001, 0.004, 0.006], comment: "relay: delta, 1 of 4 items, 770 B → 484 B, completed", facts: {first_event_seconds: 0.0023251140000866144, cached_tokens: 30, input_tokens: 40, bytes_sent: 484, bytes_received: 770, items: 4, parent: resp_3, reason: null, cause: null, decision: delta}}
  # end of turn

- turn: 3  # recorded
  after: 2
  input:
  - result: High tide in Calais is at 6:40.
    wire: {call_id: call_5, output: $result, type: function_call_output}
  reply:
  - reasoning: Step 3 is next.
    wire: {type: reasoning, id: rs_7, encrypted_content: sealed7, summary: [{type: summary_text, text: $reasoning}]}
  - call: tide
    arguments: '{"harbour": "Ostend"}'
    wire: {type: function_call, id: fc_8, call_id: call_8, name: $call, arguments: $arguments, status: completed}
  wire:
    echo:
    - {id: {$: 2.reply.0.id}, summary: [{text: {$: 2.reply.0.summary.0.text}, type: summary_text}], type: reasoning, encrypted_content: {$: 2.reply.0.encrypted_content}}
    - {arguments: {$: 2.reply.1.arguments}, call_id: {$: 2.reply.1.call_id}, name: {$: 2.reply.1.name}, type: function_call, id: {$: 2.reply.1.id}, status: completed}
    outline: x3b182f41
    events:
    - {type: response.created, response: {id: resp_9, object: response, created_at: 1, model: stand-in, status: in_progress, previous_response_id: resp_6, store: true, output: []}}
    - {type: response.output_item.added, output_index: 0, item: {$: reply.0}}
    - {type: response.output_item.done, output_index: 0, item: {$: reply.0}}
    - {type: response.output_item.added, output_index: 1, item: {$: reply.1}}
    - {type: response.output_item.done, output_index: 1, item: {$: reply.1}}
    - {type: response.completed, response: {id: resp_9, object: response, created_at: 1, model: stand-in, status: completed, previous_response_id: resp_6, store: true, output: {$: reply}, usage: {input_tokens: 70, input_tokens_details: {cached_tokens: 60}, output_tokens: 5, output_tokens_details: {reasoning_tokens: 0}, total_tokens: 75}}}
    measured: {at: 1798184191.629, seconds: [0.001, 0.004, 0.005], comment: "relay: delta, 1 of 7 items, 1.1 kB → 485 B, completed", facts: {first_event_seconds: 0.002099079999879905, cached_tokens: 60, input_tokens: 70, bytes_sent: 485, bytes_received: 1119, items: 7, parent: resp_6}}
  # end of turn

- turn: 4  # recorded
  after: 3
  input:
  - result: High tide in Ostend is at 6:40.
    wire: {call_id: call_8, output: $result, type: function_call_output}
  reply:
  - reasoning: That is all of it.
    wire: {type: reasoning, id: rs_10, encrypted_content: sealed10, summary: [{type: summary_text, text: $reasoning}]}
  - assistant: Finished after 3 steps.
    wire: {type: message, id: msg_11, status: completed, role: assistant, content: [{type: output_text, text: $assistant, annotations: []}]}
  wire:
    echo:
    - {id: {$: 3.reply.0.id}, summary: [{text: {$: 3.reply.0.summary.0.text}, type: summary_text}], type: reasoning, encrypted_content: {$: 3.reply.0.encrypted_content}}
    - {arguments: {$: 3.reply.1.arguments}, call_id: {$: 3.reply.1.call_id}, name: {$: 3.reply.1.name}, type: function_call, id: {$: 3.reply.1.id}, status: completed}
    outline: xeb7780f9
    events:
    - {type: response.created, response: {id: resp_12, object: response, created_at: 1, model: stand-in, status: in_progress, previous_response_id: resp_9, store: true, output: []}}
    - {type: response.output_item.added, output_index: 0, item: {$: reply.0}}
    - {type: response.output_item.done, output_index: 0, item: {$: reply.0}}
    - {type: response.output_item.added, output_index: 1, item: {$: reply.1}}
    - {type: response.output_text.delta, output_index: 1, item_id: {$: reply.1.id}, delta: {$pieces: [23], of: reply.1.content.0.text}}
    - {type: response.output_item.done, output_index: 1, item: {$: reply.1}}
    - {type: response.completed, response: {id: resp_12, object: response, created_at: 1, model: stand-in, status: completed, previous_response_id: resp_9, store: true, output: {$: reply}, usage: {input_tokens: 100, input_tokens_details: {cached_tokens: 90}, output_tokens: 5, output_tokens_details: {reasoning_tokens: 0}, total_tokens: 105}}}
    measured: {at: 1798184191.645, seconds: [0.001, 0.003, 0.005], comment: "relay: delta, 1 of 10 items, 1.5 kB → 485 B, completed", facts: {first_event_seconds: 0.0021379530001013336, cached_tokens: 90, input_tokens: 100, bytes_received: 1468, items: 10, parent: resp_9}}
  # end of turn
