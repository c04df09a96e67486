openapi: 3.0.3
info: { title: Pets, version: "1" }
servers:
  - url: http://localhost:18080/{base}
    variables: { base: { default: v1 } }
security: [{ key: [] }]
paths:
  /pets:
    post:
      operationId: addPet
      requestBody:
        content: { application/json: { schema: { $ref: "#/components/schemas/Pet" } } }
      responses:
        201:
          description: made
          content: { application/json: { schema: { type: object } } }
          links:
            read: { operationId: getPet, parameters: { petId: "$response.body#/data/number" } }
  /pets/{petId}:
    parameters: [{ name: petId, in: path, required: true, schema: { type: integer } }]
    get:
      operationId: getPet
      responses:
        200:
          description: the pet
          content: { application/json: { schema: { $ref: "#/components/schemas/Pet" } } }
    delete:
      responses: { 204: { description: gone } }
  /pets/{id}/visits:
    post:
      parameters: [{ name: Idempotency-Key, in: header, schema: { type: string } }]
      requestBody:
        content:
          application/x-www-form-urlencoded:
            schema: { properties: { day: { type: string, format: date } } }
      responses:
        202:
          description: booked
          content: { application/json: { schema: { properties: { id: { type: string } } } } }
  /pets/{id}/visits/{visitId}:
    get:
      responses: { 200: { description: the visit } }
components:
  securitySchemes:
    key: { type: apiKey, in: header, name: X-Key }
  schemas:
    Pet:
      type: object
      required: [name, status, mother]
      properties:
        id: { type: integer, readOnly: true }
        name: { type: string, example: Rex }
        status: { type: string, enum: [available, sold] }
        mother: { $ref: "#/components/schemas/Pet" }
